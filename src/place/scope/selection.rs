//! The few inputs that have been read so far, on the way to a narrow index.

use anyhow::Result;
use rayon::prelude::*;

use crate::inputs::{Input, Object, ObjectIndex};

pub(super) struct Selection<'i, 'a> {
    pub inputs: &'i [Input<'a>],
    /// For each input; absent if it does not matter.
    pub objects: Vec<Option<Object<'a>>>,
}

impl<'i, 'a> Selection<'i, 'a> {
    pub fn new(inputs: &'i [Input<'a>]) -> Selection<'i, 'a> {
        Selection { inputs, objects: inputs.iter().map(|_| None).collect() }
    }

    pub fn object(&self, number: ObjectIndex) -> Option<&Object<'a>> {
        self.objects[number.index()].as_ref()
    }

    /// Adds objects that cannot be done without.
    pub fn load(&mut self, numbers: &[ObjectIndex]) -> Result<()> {
        for (number, object) in self.read_missing(numbers) {
            self.objects[number.index()] = Some(object?);
        }
        Ok(())
    }

    pub fn load_readable(&mut self, numbers: &[ObjectIndex]) {
        for (number, object) in self.read_missing(numbers) {
            self.objects[number.index()] = object.ok();
        }
    }

    fn read_missing(&self, numbers: &[ObjectIndex]) -> Vec<(ObjectIndex, Result<Object<'a>>)> {
        let mut missing: Vec<_> = numbers.iter().copied().filter(|number| self.object(*number).is_none()).collect();
        missing.sort_unstable();
        missing.dedup();
        missing.into_par_iter().map(|number| (number, self.inputs[number.index()].load())).collect()
    }

    /// Adds the inputs that are `wanted` and can be read.
    pub fn load_where(&mut self, wanted: impl Fn(&Input<'a>) -> bool + Sync) {
        self.objects.par_iter_mut().zip(self.inputs).for_each(|(object, input)| {
            if object.is_none() && wanted(input) {
                *object = input.load().ok();
            }
        });
    }
}
