//! Where indirect jumps go. A table is found through the function's relocations, and ends where the next thing that
//! the object refers to begins, or at the first entry that does not point into the function.

use anyhow::Result;
use foldhash::HashMap;

use super::Scope;
use super::calls::family;
use super::code::{Body, Decoded, TableEntry};
use crate::arch::{Flow, Instruction, Register, Role, TableAt, TableShape, sign_extend};
use crate::elf::{Address, Reloc, SectionIndex};
use crate::scan::Place;

/// How many instructions before a jump are searched for its table's address.
const NEARBY: usize = 16;
/// How many the idiom that reads the table may take.
const LONGEST_IDIOM: usize = 24;

pub(super) struct JumpTables {
    /// Every place that the object's code refers to in data that could hold a table, sorted.
    referenced: Vec<Place>,
    /// Those of the sections that these places are in.
    relocs: HashMap<SectionIndex, Vec<Reloc>>,
}

/// An instruction's reference to data, with the targets that the relocations there give.
struct Use {
    /// The address of the relocated field.
    field: Address,
    place: Place,
    targets: Vec<Address>,
}

impl JumpTables {
    pub fn new<'r>(scope: &Scope, from_code: impl Iterator<Item = &'r Reloc>) -> Result<JumpTables> {
        let mut referenced: Vec<Place> =
            from_code.filter(|reloc| may_be_table(scope, reloc)).filter_map(|reloc| data_place(scope, reloc)).collect();
        referenced.sort_unstable();
        let sections = referenced.chunk_by(|left, right| left.section == right.section).map(|places| places[0].section);
        let relocated = sections.filter(|section| scope.unit.object.has_relocations(*section));
        let relocs =
            relocated.map(|section| Ok((section, scope.unit.object.relocations(section)?))).collect::<Result<_>>()?;
        Ok(JumpTables { referenced, relocs })
    }

    /// Fills in the section's `switches` and `table_entries`.
    pub fn follow(&self, scope: &Scope, section: &mut Decoded) {
        let (mut switches, mut entries) = (Vec::new(), Vec::new());
        for body in &section.bodies {
            // Most indirect jumps are tail calls, in functions with no table and no label to go to.
            if section.notable_in(body).iter().any(|one| one.flow == Flow::IndirectJump) {
                let taken = taken_labels(scope, section, body);
                let uses_table = || section.relocs_in(body.range.clone()).iter().any(|one| may_be_table(scope, one));
                if may_be_packed(scope) || !taken.is_empty() || uses_table() {
                    self.add_switches(scope, section, body, taken, &mut switches, &mut entries);
                }
            }
        }
        (section.switches, section.table_entries) = (switches, entries);
    }

    fn add_switches(
        &self,
        scope: &Scope,
        section: &Decoded,
        body: &Body,
        taken: Vec<Address>,
        switches: &mut Vec<(Address, Vec<Address>)>,
        entries: &mut Vec<TableEntry>,
    ) {
        let mut uses = Vec::new();
        for reloc in section.relocs_in(body.range.clone()) {
            let Some(place) = data_place(scope, reloc) else { continue };
            let targets = self.relocated_targets(scope, section, body, place, entries);
            uses.push(Use { field: section.location.address_of(reloc.offset), place, targets });
        }
        let (mut found, mut claimed) = (Vec::new(), Vec::new());
        for jump in section.notable_in(body).iter().filter(|one| one.flow == Flow::IndirectJump) {
            let mut recent: Vec<_> = section.backwards(body.range.start..jump.end()).take(LONGEST_IDIOM).collect();
            recent.reverse();
            let (earlier, later) = uses.split_at(uses.partition_point(|one| one.field < jump.end()));
            let holds = |one: &&Use, register: Register| {
                let mut user = section.backwards(body.range.start..one.field + 1);
                user.next().is_some_and(|user| scope.decoder.effect(section.code.of(&user)).writes >> register & 1 == 1)
            };
            let by_shape = scope.decoder.table_shape(section.code, &recent).and_then(|shape| match shape.at {
                TableAt::Inline(table) => Some((None, inline_targets(section, body, table, shape))),
                TableAt::Register(register) => {
                    // A loop may be laid out before the code that sets the register up.
                    let table = earlier.iter().rev().chain(later).find(|one| holds(one, register))?;
                    let packed = || self.packed_targets(scope, body, table.place, shape);
                    Some((Some(table.place), if table.targets.is_empty() { packed() } else { table.targets.clone() }))
                }
            });
            let is_near = |one: &&Use| {
                let between = &recent[recent.partition_point(|before| before.end() <= one.field)..recent.len() - 1];
                between.len() <= NEARBY && between.iter().all(Instruction::falls_through)
            };
            let nearby = || {
                let table = earlier.iter().rfind(|one| !one.targets.is_empty()).filter(is_near)?;
                Some((Some(table.place), table.targets.clone()))
            };
            let (table, targets) = by_shape.filter(|found| !found.1.is_empty()).or_else(nearby).unwrap_or_default();
            claimed.extend(table);
            found.push((jump, targets));
        }
        // Computed gotos load their table's address once. Any of their jumps may go to any label in it.
        let shared = |one: &&Use| !claimed.contains(&one.place) || is_array_of_labels(scope, one.place);
        let unclaimed: Vec<Address> =
            uses.iter().filter(shared).flat_map(|one| one.targets.iter().copied()).chain(taken).collect();
        for (jump, mut targets) in found {
            if targets.is_empty() && !is_through_got(scope, section, jump) {
                targets.clone_from(&unclaimed);
            }
            targets.sort_unstable();
            targets.dedup();
            switches.extend((!targets.is_empty()).then_some((jump.address, targets)));
        }
    }

    fn end_of(&self, scope: &Scope, table: Place) -> u64 {
        let next = self
            .referenced
            .get(self.referenced.partition_point(|place| *place <= table))
            .filter(|next| next.section == table.section);
        next.map_or(u64::MAX, |next| next.offset).min(scope.unit.object.bytes(table.section).len() as u64)
    }

    fn relocated_targets(
        &self,
        scope: &Scope,
        section: &Decoded,
        body: &Body,
        table: Place,
        found: &mut Vec<TableEntry>,
    ) -> Vec<Address> {
        let Some(relocs) = self.relocs.get(&table.section) else { return Vec::new() };
        let (object, end) = (&scope.unit.object, self.end_of(scope, table));
        let entries = relocs[relocs.partition_point(|reloc| reloc.offset < table.offset)..]
            .iter()
            .take_while(|reloc| reloc.offset < end);
        let (mut targets, mut next) = (Vec::new(), table.offset);
        for reloc in entries.filter(|reloc| object.arch.classify(reloc.kind).role != Role::Subtrahend) {
            let class = object.arch.classify(reloc.kind);
            let bias = if class.pc_relative { reloc.offset - table.offset } else { 0 };
            let target = object
                .target(reloc)
                .map(|place| Place { offset: place.offset.wrapping_sub(bias) & !object.arch.mode_bit(), ..place });
            let Some(target) = target.filter(|target| {
                reloc.offset == next && is_label_of(scope, section, body, *target, next > table.offset)
            }) else {
                break;
            };
            found.push((Place { offset: reloc.offset, ..table }, target));
            // The default of a switch that cannot fail may be the function's very end.
            targets.extend(scope.address_of(target).filter(|address| *address != body.range.end));
            next += u64::from(class.size);
            if !targets.is_empty() && !scope.needs_every_target() {
                break;
            }
        }
        targets
    }

    /// A table of small distances, which the assembler resolved.
    fn packed_targets(&self, scope: &Scope, body: &Body, table: Place, shape: TableShape) -> Vec<Address> {
        let bytes = scope
            .unit
            .object
            .bytes(table.section)
            .get(table.offset as usize..self.end_of(scope, table) as usize)
            .unwrap_or_default();
        read_entries(bytes, shape, body)
    }
}

/// Whether this CPU's compilers make tables of small distances, which have no relocations.
fn may_be_packed(scope: &Scope) -> bool {
    scope.decoder.unit() > 1
}

/// A quick look, which rules out nearly every relocation.
fn may_be_table(scope: &Scope, reloc: &Reloc) -> bool {
    let home = scope.unit.object.local_symbol(reloc.symbol).and_then(|symbol| symbol.section);
    home.is_some_and(|home| !scope.is_code(home) && (scope.unit.object.has_relocations(home) || may_be_packed(scope)))
}

/// The data that a relocation in code refers to, if it is private to this object, as jump tables are.
fn data_place(scope: &Scope, reloc: &Reloc) -> Option<Place> {
    let object = &scope.unit.object;
    object.local_symbol(reloc.symbol)?;
    let class = object.arch.classify(reloc.kind);
    let place = (class.role != Role::Branch && !class.via_got)
        .then(|| object.target(reloc))?
        .filter(|place| !scope.is_code(place.section))?;
    Some(Place { offset: place.offset.wrapping_add_signed(object.arch.pc_bias(reloc.kind, 4)), ..place })
}

/// Whether `target` is inside the function or its cold part. A table of entry points is for tail calls instead.
fn is_label_of(scope: &Scope, section: &Decoded, body: &Body, target: Place, follows_a_label: bool) -> bool {
    let object = &scope.unit.object;
    let within = |address: Address| body.range.start < address && address <= body.range.end;
    let starts_another =
        || object.outline(target.section).function_at(target.offset).is_some_and(|other| other.offset == target.offset);
    if target.section == section.section && scope.address_of(target).is_some_and(within) {
        // The end of a function may be the start of the next, and then only a table's later entries are labels.
        return scope.address_of(target) != Some(body.range.end) || !starts_another() || follows_a_label;
    }
    let other =
        scope.is_code(target.section).then(|| object.outline(target.section).function_at(target.offset)).flatten();
    let names = body.symbol.zip(other).map(|(own, other)| (object.symbol_name(own), object.symbol_name(other.symbol)));
    names.is_some_and(|(own, other)| own != other && family(own) == family(other))
}

/// A table that the source names is an array of `&&label`; the compiler's own tables have no name.
fn is_array_of_labels(scope: &Scope, table: Place) -> bool {
    scope.unit.object.name_of(table).is_some()
}

/// Labels of the function whose address its code takes.
fn taken_labels(scope: &Scope, section: &Decoded, body: &Body) -> Vec<Address> {
    let (run, object) = (section.notable_in(body), &scope.unit.object);
    let is_label = |address: &Address| {
        body.range.start < *address && *address < body.range.end && section.size_at(*address).is_some()
    };
    let computed = run.iter().filter(|one| one.flow == Flow::Next).filter_map(|one| one.reference);
    let computed = computed
        .filter(|reference| matches!(reference.encoding, crate::arch::Encoding::Rel32))
        .map(|reference| reference.target);
    let relocated = section.relocs_in(body.range.clone()).iter().filter(|reloc| {
        object.local_symbol(reloc.symbol).is_some()
            && matches!(object.arch.classify(reloc.kind).role, Role::Word | Role::High | Role::FromGot)
    });
    let relocated = relocated
        .filter(|reloc| object.arch.pc_bias(reloc.kind, 4) == 0)
        .filter_map(|reloc| scope.address_of(object.target(reloc)?));
    computed.chain(relocated).filter(is_label).collect()
}

fn is_through_got(scope: &Scope, section: &Decoded, jump: &Instruction) -> bool {
    scope.operand_of(section, jump).is_some_and(|reloc| scope.unit.object.arch.classify(reloc.kind).via_got)
}

fn inline_targets(section: &Decoded, body: &Body, table: Address, shape: TableShape) -> Vec<Address> {
    let Some(data) = section.data[section.data.partition_point(|data| data.end <= table)..]
        .first()
        .filter(|data| data.start <= table)
    else {
        // `add pc, pc, index, lsl #2` is followed by the default's branch, and then by a branch for each case.
        let branches = section
            .all_in(table..body.range.end)
            .into_iter()
            .take_while(|one| one.flow == Flow::Jump && !one.conditional && !one.thumb);
        return branches.map(|one| one.address).collect();
    };
    let mut targets = read_entries(section.code.from(table).take(data.end.since(table)).bytes, shape, body);
    targets.iter_mut().for_each(|target| target.0 &= !1);
    // A table of bytes may be padded with a zero, which points at the table itself.
    targets.retain(|target| section.size_at(*target).is_some());
    targets
}

fn read_entries(bytes: &[u8], shape: TableShape, body: &Body) -> Vec<Address> {
    let target = |entry: &[u8]| {
        let raw = entry.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte));
        let distance = if shape.signed && shape.base != Some(Address(0)) {
            sign_extend(raw, 8 * u32::from(shape.entry_size))
        } else {
            raw as i64
        };
        Some(shape.base?.offset(distance << shape.shift))
            .filter(|target| body.range.start <= *target && *target <= body.range.end)
    };
    let entries =
        bytes.chunks_exact(shape.entry_size.into()).take(shape.count.map_or(usize::MAX, |count| count as usize));
    entries.map_while(target).filter(|target| *target != body.range.end).collect()
}
