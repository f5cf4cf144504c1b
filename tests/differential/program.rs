//! Generates a program of several C and C++ files, full of functions that are easy to mistake for each other.
//!
//! Every file is `unit.c` or `unit.cc` in a folder of its own, so that file symbols and archive members clash too.

use fastrand::Rng;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Elf,
    Pe,
    MachO,
}

/// How the oracle can learn where a mark is.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// Every copy of the beacon is this mark's.
    Beacon,
    /// The beacon is shared with twins. This one is what the function that holds the beacon `caller` calls.
    Callee { caller: u32 },
    /// The beacon is shared with other copies of a COMDAT group. The winner brings its mark's name into the output.
    Witness,
}

pub struct Site {
    /// None for a twin that has no mark.
    pub name: Option<String>,
    pub beacon: u32,
    pub evidence: Evidence,
    pub unit: usize,
}

pub struct Unit {
    pub is_cxx: bool,
    pub text: String,
}

/// A twin that also has a global name, which a link can set to another's.
pub struct ExportedTwin {
    pub name: String,
    pub caller: String,
}

#[derive(Default)]
pub struct Program {
    /// The first holds `main`.
    pub units: Vec<Unit>,
    pub sites: Vec<Site>,
    /// Global functions, any of which a link may ask to keep.
    pub entries: Vec<String>,
    pub exported_twins: Vec<ExportedTwin>,
    pub uses_lto: bool,
    format: Format,
    beacons_used: u32,
    /// Most real programs have a few marks. The others here have a mark wherever one can go.
    pub has_few_marks: bool,
    /// Chooses those few.
    sites_to_skip: u32,
    /// In such a program, a bit for each beacon, modulo 32: whether its function is too short to be found by its bytes.
    short_sites: u32,
}

/// Beacons below this number are shared between files.
const SHARED_BEACONS: u32 = 16;
const TWIN: u32 = 0;
const COMDAT: u32 = 4;
const WEAK: u32 = 8;
const SAME_COMDAT: u32 = 9;
/// Added to a site's beacon, this gives ones that the oracle never looks for.
const BULK: u32 = 1000;

/// In a program with few marks, one site in so many has one.
const SPARSENESS: u32 = 17;

const PROLOGUE: &str = r#"#include "beacon.h"
#ifdef __cplusplus
#define GLOBAL extern "C"
#else
#define GLOBAL extern
#endif
#define WITNESS(name) __asm__ volatile(".reloc ., BFD_RELOC_NONE, 7f\n" /* or wild would collect it */ \
    ".pushsection .witness,\"?\",%progbits\n7: .ascii \"<" name ">\"\n.popsection")
GLOBAL int puts(const char *), abs(int), rand(void), putchar(int);
GLOBAL void abort(void);
static int table[16];
static __thread int slot;
"#;

impl Program {
    pub fn generate(rng: &mut Rng, format: Format) -> Self {
        let uses_lto = rng.u8(..5) == 0;
        let mut program = Self { uses_lto, format, has_few_marks: rng.u8(..3) == 0, ..Self::default() };
        program.sites_to_skip = rng.u32(..SPARSENESS);
        program.short_sites = if rng.bool() { rng.u32(..) | rng.u32(..) } else { 0 };
        let count = rng.usize(3..=6);
        program.units = (0..count).map(|_| Unit { is_cxx: rng.u8(..5) < 2, text: PROLOGUE.into() }).collect();
        let strong_hook = rng.usize(..count * 2);
        // Calls lead only to earlier entries, and `main` comes last so that it can reach any of them.
        for unit in (0..count).rev() {
            let mut callable = vec![program.add_inlined(unit), program.add_local(rng, unit)];
            callable.push(program.add_hop(unit));
            for family in 0..2 {
                if rng.u8(..3) > 0 {
                    program.add_twin(rng, unit, family);
                }
                if program.units[unit].is_cxx && rng.u8(..4) > 0 {
                    callable.push(program.add_comdat(unit, family));
                }
                if rng.bool() {
                    callable.push(program.add_hook(unit, family, unit == strong_hook));
                }
            }
            for callee in callable {
                program.add_entry(rng, unit, &callee);
            }
        }
        program.add_main(rng);
        program
    }

    fn emit(&mut self, unit: usize, line: String) {
        self.units[unit].text += &(line + "\n");
    }

    fn new_beacon(&mut self) -> u32 {
        self.beacons_used += 1;
        SHARED_BEACONS + self.beacons_used
    }

    /// Records a mark, and returns the statement that makes it.
    fn mark(&mut self, unit: usize, name: String, beacon: u32, evidence: Evidence) -> String {
        if !self.has_few_marks {
            return self.marked_beacon(unit, name, beacon, evidence);
        }
        // The bulk depends on the beacon and not on the mark, so that twins stay twins.
        let repeats = if self.short_sites & 1 << (beacon % 32) == 0 { 3 } else { 0 };
        let bulk = format!("BEACON({}); BEACON({});", beacon + BULK, beacon + 2 * BULK).repeat(repeats);
        self.sites_to_skip = self.sites_to_skip.checked_sub(1).unwrap_or(SPARSENESS);
        // All the copies of a shared beacon need their marks, or the oracle could not tell whose each is.
        if self.sites_to_skip == 0 && beacon != WEAK && beacon != SAME_COMDAT {
            return format!("{} {bulk}", self.marked_beacon(unit, name, beacon, evidence));
        }
        let evidence = if matches!(evidence, Evidence::Witness) { Evidence::Beacon } else { evidence };
        self.sites.push(Site { name: None, beacon, evidence, unit });
        format!("BEACON({beacon}); {bulk}")
    }

    fn marked_beacon(&mut self, unit: usize, name: String, beacon: u32, evidence: Evidence) -> String {
        let form = if name.starts_with("__ldmark_") { "LABELLED" } else { "MARKED" };
        let statement = format!("{form}(\"{name}\", {beacon});");
        self.sites.push(Site { name: Some(name), beacon, evidence, unit });
        statement
    }

    fn unique_mark(&mut self, unit: usize, stem: &str) -> String {
        let beacon = self.new_beacon();
        self.mark(unit, format!("{stem}_{beacon}"), beacon, Evidence::Beacon)
    }

    fn add_inlined(&mut self, unit: usize) -> String {
        let mark = self.unique_mark(unit, "inlined");
        self.emit(unit, format!("INLINE int inlined(int x) {{ {mark} return x + 3; }}"));
        "inlined".into()
    }

    /// A static function with the same name in every file.
    fn add_local(&mut self, rng: &mut Rng, unit: usize) -> String {
        let work = filler(rng);
        let mark = self.unique_mark(unit, "local");
        self.emit(unit, format!("static NOINLINE int local(int x) {{ {work} {mark} return inlined(x); }}"));
        "local".into()
    }

    /// A function that is a single jump, which lld's `-O2` aims its callers past.
    fn add_hop(&mut self, unit: usize) -> String {
        self.emit(unit, format!("GLOBAL NOINLINE int hop_{unit}(int x) {{ return local(x); }}"));
        format!("hop_{unit}")
    }

    /// A static function with the same name and bytes in several files, and the one function that calls it.
    fn add_twin(&mut self, rng: &mut Rng, unit: usize, family: u32) {
        let beacon = TWIN + family;
        let caller = self.new_beacon();
        let evidence = Evidence::Callee { caller };
        let mark = if self.has_few_marks || rng.u8(..3) > 0 {
            self.mark(unit, format!("twin_{family}_{unit}"), beacon, evidence)
        } else {
            self.sites.push(Site { name: None, beacon, evidence, unit });
            format!("BEACON({beacon});")
        };
        // The second family differs between files only in where its relocations lead.
        let through_a_hop = format!("hop_{unit}(x) + 1");
        let results = ["putchar(x) + 1", "local(x) + 1", "table[x & 15]++", &through_a_hop];
        let result = if family == 0 { "x * 9" } else { pick(rng, &results) };
        let name = format!("call_twin_{family}_{unit}");
        self.emit(unit, format!("static int twin_{family}(int) __asm__(\"twin_{family}\");"));
        // Link-time optimisation may send the caller through the global name, and the oracle after it.
        if family == 0 && !self.uses_lto && self.format == Format::Elf && rng.bool() {
            let exported = format!("exported_twin_{unit}");
            // Without a second use, clang would rename the twin, and its caller would go through the global name.
            self.emit(unit, "static int twin_0(int) __attribute__((used));".into());
            self.emit(unit, format!("GLOBAL int {exported}(int) __attribute__((alias(\"twin_0\")));"));
            self.exported_twins.push(ExportedTwin { name: exported, caller: name.clone() });
        }
        self.emit(unit, format!("static NOINLINE int twin_{family}(int x) {{ {mark} return {result}; }}"));
        self.emit(
            unit,
            format!("GLOBAL NOINLINE int {name}(int x) {{ BEACON({caller}); return twin_{family}(x) + 1; }}"),
        );
        self.entries.push(name);
    }

    fn add_comdat(&mut self, unit: usize, family: u32) -> String {
        let name = format!("comdat_{family}_{unit}");
        // Only ELF's groups can bring a witness along. Elsewhere, the copies either share their mark or differ.
        if self.format != Format::Elf {
            let mark = match family {
                0 => self.mark(unit, "comdat".into(), SAME_COMDAT, Evidence::Beacon),
                _ => self.unique_mark(unit, "comdat"),
            };
            self.emit(unit, format!("template <class T> NOINLINE T shared_{family}(T x) {{ {mark} return x * 5; }}"));
            return format!("shared_{family}");
        }
        // Under LTO, mold can keep an object's group, witness and all, and still call the copy that LTO made.
        let mark = if self.uses_lto {
            self.unique_mark(unit, "comdat")
        } else {
            self.mark(unit, name.clone(), COMDAT + family, Evidence::Witness)
        };
        let result = if family == 0 { "x * 5" } else { "putchar(x) * 5" };
        let body = format!("{mark} WITNESS(\"{name}\"); return {result};");
        self.emit(unit, format!("template <class T> NOINLINE T shared_{family}(T x) {{ {body} }}"));
        format!("shared_{family}")
    }

    /// A function that several files define. In the first family all the definitions have the same bytes and mark.
    fn add_hook(&mut self, unit: usize, family: u32, is_strong: bool) -> String {
        let mark = match family {
            0 => self.mark(unit, "weak".into(), WEAK, Evidence::Beacon),
            _ => self.unique_mark(unit, "weak"),
        };
        let binding = if is_strong { "" } else { "__attribute__((weak))" };
        self.emit(unit, format!("GLOBAL {binding} NOINLINE int hook_{family}(int x) {{ {mark} return x - 7; }}"));
        format!("hook_{family}")
    }

    fn add_entry(&mut self, rng: &mut Rng, unit: usize, callee: &str) {
        let name = format!("entry_{}", self.entries.len());
        // A label comes first, where no optimisation duplicates it.
        let mut body = if rng.u8(..4) == 0 { self.unique_mark(unit, "__ldmark_label") } else { String::new() };
        body += &format!(" x += {callee}(x);");
        for _ in 0..rng.usize(..3) {
            let step = if rng.u8(..3) == 0 { self.call_an_entry(rng, unit) } else { filler(rng).into() };
            body += &format!(" {step} {}", self.unique_mark(unit, "plain"));
        }
        self.emit(unit, format!("GLOBAL NOINLINE int {name}(int x) {{ {body} return x; }}"));
        self.entries.push(name);
    }

    fn call_an_entry(&mut self, rng: &mut Rng, unit: usize) -> String {
        let Some(callee) = rng.choice(&self.entries).cloned() else { return String::new() };
        self.emit(unit, format!("GLOBAL int {callee}(int);"));
        format!("x += {callee}(x);")
    }

    fn add_main(&mut self, rng: &mut Rng) {
        let calls: String = (0..rng.usize(2..8)).map(|_| self.call_an_entry(rng, 0)).collect();
        // A program with no mark at all would get no map.
        self.sites_to_skip = 1;
        let mark = self.unique_mark(0, "main");
        self.emit(0, format!("int main(int x, char **words) {{ {calls} {mark} return x; }}"));
    }
}

/// Code that gives the linker something to relocate, relax or align.
fn filler(rng: &mut Rng) -> &'static str {
    pick(
        rng,
        &[
            "x += table[x & 15]++;",
            "x += slot++;",
            "x += puts(\"text\");",
            "for (int i = 0; i < x; i++) table[i & 15] += rand();",
            "if (x == 77) { x = inlined(x); abort(); }",
            "switch (x) { case 0: x = rand(); break; case 1: slot++; break; case 2: x = puts(\"two\"); break; \
             case 3: table[2] = 9; break; case 4: x = putchar(4); break; case 5: x *= table[5]; }",
            "__asm__ volatile(\".p2align 4\");",
        ],
    )
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
