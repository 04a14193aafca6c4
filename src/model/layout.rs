//! Where each number stands in a subject's vector.
//!
//! The coefficients that switch come first, state by state, then those that do not, and last the
//! parameters of the hidden chain.

use itertools::Itertools;

use crate::dynamics::switching;

/// One coefficient in one state, or in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub coefficient: usize,
    pub state: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub slots: Vec<Slot>,
    /// For each state, the coordinate of each coefficient.
    pub maps: Vec<Vec<usize>>,
    /// The coordinate of each state's value of the coefficient that names the states.
    pub naming: Vec<usize>,
}

impl Layout {
    pub fn fixed(coefficients: usize) -> Self {
        let slots = (0..coefficients).map(|coefficient| Slot { coefficient, state: None }).collect();
        Self { slots, maps: vec![(0..coefficients).collect()], naming: Vec::new() }
    }

    pub fn switching(states: usize, switches: &[bool], naming: usize) -> Self {
        let each = (0..states).cartesian_product(switches.iter().positions(|&switches| switches));
        let slots: Vec<Slot> = each
            .map(|(state, coefficient)| Slot { coefficient, state: Some(state) })
            .chain(
                switches
                    .iter()
                    .positions(|&switches| !switches)
                    .map(|coefficient| Slot { coefficient, state: None }),
            )
            .collect();
        let mut maps = vec![vec![0; switches.len()]; states];
        for ((place, slot), state) in slots.iter().enumerate().cartesian_product(0..states) {
            if slot.state.is_none_or(|own| own == state) {
                maps[state][slot.coefficient] = place;
            }
        }
        Self { naming: maps.iter().map(|map| map[naming]).collect(), slots, maps }
    }

    pub fn states(&self) -> usize {
        self.maps.len()
    }

    pub fn switches(&self) -> bool {
        self.states() > 1
    }

    pub fn size(&self) -> usize {
        self.slots.len() + if self.switches() { switching::parameter_count(self.states()) } else { 0 }
    }

    /// Where each coordinate comes from when state `k` takes the place of state `order[k]`.
    pub fn relabelling(&self, order: &[usize]) -> Vec<usize> {
        let slots = self
            .slots
            .iter()
            .map(|slot| self.maps[slot.state.map_or(0, |state| order[state])][slot.coefficient]);
        slots
            .chain(switching::permutation(order).into_iter().map(|from| self.slots.len() + from))
            .take(self.size())
            .collect()
    }

    /// Every relabelling, beginning with the one that changes nothing.
    pub fn relabellings(&self) -> Vec<Vec<usize>> {
        (0..self.states()).permutations(self.states()).map(|order| self.relabelling(&order)).collect()
    }
}

/// Applies a relabelling to as many coordinates as there are.
pub fn relabelled(values: &[f64], from: &[usize]) -> Vec<f64> {
    from[..values.len()].iter().map(|&from| values[from]).collect()
}
