//! Numbers the functions so that those that reach one through donors form a few ranges.
//!
//! A depth-first search goes from each function to its donors, and numbers it when it is done with them. Those that it
//! found on the way then have the numbers just before, so a chain of any length is one range. Only a donor that was
//! numbered earlier, for another function, adds a range. Functions that jump to each other in a cycle share a number.

use std::ops::RangeInclusive;

/// A graph can be built whose ranges grow with the square of its size. Past this many for each function and donor,
/// which no real program comes near, each further set is widened to a single range.
const MOST_RANGES_PER_EDGE: usize = 32;

pub struct Groups {
    /// For each function. It is 0 where no member of the function's cycle needs a number.
    pub own: Vec<u32>,
    /// For each function, its place in `reaching`.
    cycle_of: Vec<Option<usize>>,
    reaching: Vec<Vec<RangeInclusive<u32>>>,
    pub count: u32,
    ranges_left: usize,
}

impl Groups {
    pub fn of(donors: &[Vec<usize>], needs_number: impl Fn(usize) -> bool) -> Groups {
        let size = donors.len() + donors.iter().map(Vec::len).sum::<usize>();
        let mut groups = Groups {
            own: vec![0; donors.len()],
            cycle_of: vec![None; donors.len()],
            reaching: Vec::new(),
            count: 0,
            ranges_left: MOST_RANGES_PER_EDGE * size,
        };
        for_each_cycle(donors, |members| groups.add(members, donors, members.iter().copied().any(&needs_number)));
        groups
    }

    /// The numbers of the function and of all that reach it, sorted.
    pub fn reaching(&self, function: usize) -> &[RangeInclusive<u32>] {
        self.cycle_of[function].map_or(&[], |cycle| &self.reaching[cycle])
    }

    fn add(&mut self, members: &[usize], donors: &[Vec<usize>], needs_number: bool) {
        let lists: Vec<&[RangeInclusive<u32>]> =
            members.iter().flat_map(|member| &donors[*member]).map(|donor| self.reaching(*donor)).collect();
        let cost = members.len() * lists.iter().map(|list| list.len()).sum::<usize>();
        let mut ranges = Vec::new();
        if cost <= self.ranges_left {
            ranges = lists.concat();
            self.ranges_left -= cost;
        } else {
            let first = lists.iter().filter_map(|list| list.first()).map(|range| *range.start()).min();
            let last = lists.iter().filter_map(|list| list.last()).map(|range| *range.end()).max();
            ranges.extend(first.zip(last).map(|(first, last)| first..=last));
        }
        if needs_number {
            self.count += 1;
            ranges.push(self.count..=self.count);
        }
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, range| {
            let touches = *next.start() <= range.end() + 1;
            if touches {
                *range = *range.start()..=*range.end().max(next.end());
            }
            touches
        });
        for member in members {
            self.own[*member] = if needs_number { self.count } else { 0 };
            self.cycle_of[*member] = Some(self.reaching.len());
        }
        self.reaching.push(ranges);
    }
}

/// Visits each strongly connected component after those of its donors, by the path-based method. It keeps its own
/// stack, since a chain may be longer than the thread's would allow.
fn for_each_cycle(donors: &[Vec<usize>], mut visit: impl FnMut(&[usize])) {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Unseen,
        /// At this place in `open`.
        Open(usize),
        Done,
    }
    let mut states = vec![State::Unseen; donors.len()];
    let mut open: Vec<usize> = Vec::new();
    // The places in `open` at which a component may start.
    let mut borders: Vec<usize> = Vec::new();

    // Starting in the middle of a chain would cut its range in two.
    let mut is_donor = vec![false; donors.len()];
    for donor in donors.iter().flatten() {
        is_donor[*donor] = true;
    }
    let mut starts: Vec<usize> = (0..donors.len()).collect();
    starts.sort_by_key(|function| is_donor[*function]);

    let mut path = vec![(None, starts.iter())];
    while let Some((function, rest)) = path.last_mut() {
        if let Some(&next) = rest.next() {
            match states[next] {
                State::Unseen => {
                    states[next] = State::Open(open.len());
                    borders.push(open.len());
                    open.push(next);
                    path.push((Some(next), donors[next].iter()));
                }
                State::Open(place) => borders.truncate(borders.partition_point(|border| *border <= place)),
                State::Done => {}
            }
            continue;
        }
        if let Some(function) = *function
            && let Some(border) = borders.pop_if(|border| open[*border] == function)
        {
            visit(&open[border..]);
            for member in open.drain(border..) {
                states[member] = State::Done;
            }
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_hold_exactly_the_functions_that_reach() {
        let mut state = 27_u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for _ in 0..200 {
            let count = 1 + below(20);
            let donors: Vec<Vec<usize>> = (0..count).map(|_| (0..below(3)).map(|_| below(count)).collect()).collect();
            let groups = Groups::of(&donors, |function| function % 3 != 0);
            for function in 0..count {
                let mut reached = vec![function];
                for _ in 0..count {
                    reached.extend(reached.clone().iter().flat_map(|one| &donors[*one]));
                    reached.sort_unstable();
                    reached.dedup();
                }
                for other in (0..count).filter(|other| other % 3 != 0) {
                    let is_in = groups.reaching(function).iter().any(|range| range.contains(&groups.own[other]));
                    assert_eq!(is_in, reached.contains(&other), "{other} to {function} in {donors:?}");
                }
            }
        }
    }

    #[test]
    fn a_chain_is_one_range() {
        let donors: Vec<Vec<usize>> = (0..100_000_usize).map(|one| Vec::from_iter(one.checked_sub(1))).collect();
        assert_eq!(Groups::of(&donors, |_| true).reaching(99_999), [1..=100_000]);
    }
}
