//! Where each number stands in a subject's vector.
//!
//! The coefficients that change come first, state by state or block by block. Then come the lasting ones,
//! and last the parameters of a hidden chain or of walks.

use itertools::Itertools;

use crate::dynamics::switching;

/// One coefficient in one state or block, or throughout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub coefficient: usize,
    pub state: Option<usize>,
    pub block: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub slots: Vec<Slot>,
    /// For each state or block, the coordinate of each coefficient.
    pub maps: Vec<Vec<usize>>,
    /// For each state but one of guessing, the coordinate of its value of the coefficient that names them.
    pub naming: Vec<usize>,
    states: usize,
    /// Whether the staying probabilities are in the population. They are then held as logits.
    pub pools_stays: bool,
    /// How many parameters the walks have.
    pub extras: usize,
}

impl Layout {
    pub fn fixed(coefficients: usize, extras: usize) -> Self {
        let slots =
            (0..coefficients).map(|coefficient| Slot { coefficient, state: None, block: None }).collect();
        Self {
            slots,
            maps: vec![(0..coefficients).collect()],
            naming: Vec::new(),
            states: 1,
            pools_stays: false,
            extras,
        }
    }

    /// `owners` says how many of the states, from the first on, have their own value of each coefficient. `named` of
    /// them can be exchanged.
    pub fn switching(
        [states, named]: [usize; 2],
        owners: &[usize],
        naming: usize,
        pools_stays: bool,
    ) -> Self {
        let own = (0..states)
            .cartesian_product(0..owners.len())
            .filter(|&(state, coefficient)| state < owners[coefficient]);
        let own = own.map(|(state, coefficient)| (Some(state), coefficient));
        let slots =
            own.chain(owners.iter().positions(|&owners| owners == 0).map(|coefficient| (None, coefficient)));
        let slots = slots.map(|(state, coefficient)| Slot { coefficient, state, block: None }).collect_vec();
        let mut maps = vec![vec![0; owners.len()]; states];
        for ((place, slot), state) in slots.iter().enumerate().cartesian_product(0..states) {
            if slot.state.is_none_or(|own| own == state || own == 0) {
                maps[state][slot.coefficient] = place;
            }
        }
        Self {
            naming: maps[..named].iter().map(|map| map[naming]).collect(),
            states,
            slots,
            maps,
            pools_stays,
            extras: 0,
        }
    }

    /// With `subject_means`, a coefficient that moves has a lasting value too.
    pub fn blocks(blocks: usize, moves: &[bool], subject_means: bool) -> Self {
        let each = (0..blocks).cartesian_product(moves.iter().positions(|&moves| moves));
        let lasting =
            moves.iter().positions(|&moves| subject_means || !moves).map(|coefficient| (None, coefficient));
        let slots = each
            .map(|(block, coefficient)| (Some(block), coefficient))
            .chain(lasting)
            .map(|(block, coefficient)| Slot { coefficient, state: None, block })
            .collect_vec();
        let mut maps = vec![vec![0; moves.len()]; blocks];
        for (place, slot) in slots.iter().enumerate() {
            match slot.block {
                Some(block) => maps[block][slot.coefficient] = place,
                None => maps
                    .iter_mut()
                    .filter(|_| !moves[slot.coefficient])
                    .for_each(|map| map[slot.coefficient] = place),
            }
        }
        Self { slots, maps, naming: Vec::new(), states: 1, pools_stays: false, extras: 0 }
    }

    /// The likelihood is a sum of parts, one for each block. These are the coordinates that each depends on.
    pub fn parts(&self) -> Vec<Vec<usize>> {
        if self.maps.len() == self.states() { vec![(0..self.size()).collect()] } else { self.maps.clone() }
    }

    /// The coordinates of the staying probabilities.
    pub fn stays(&self) -> std::ops::Range<usize> {
        self.slots.len()..self.slots.len() + if self.switches() { self.states } else { 0 }
    }

    /// A key that sorts coordinates by their coefficients, with the staying probabilities last.
    pub fn rank(&self, coordinate: usize) -> usize {
        self.slots.get(coordinate).map_or(usize::MAX, |slot| slot.coefficient)
    }

    pub fn states(&self) -> usize {
        self.states
    }

    /// Whether some states differ only by their names.
    pub fn exchanges(&self) -> bool {
        self.naming.len() > 1
    }

    /// Whether the last state is pure guessing.
    pub fn guesses(&self) -> bool {
        self.switches() && self.naming.len() < self.states
    }

    pub fn switches(&self) -> bool {
        self.states() > 1
    }

    pub fn size(&self) -> usize {
        self.slots.len()
            + if self.switches() { switching::parameter_count(self.states()) } else { self.extras }
    }

    /// Where each coordinate comes from when state `k` takes the place of state `order[k]`. One of guessing stays last.
    pub fn relabelling(&self, order: &[usize]) -> Vec<usize> {
        let order = &order.iter().copied().chain(order.len()..self.states).collect_vec();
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
        if !self.switches() {
            return vec![(0..self.size()).collect()];
        }
        (0..self.naming.len()).permutations(self.naming.len()).map(|order| self.relabelling(&order)).collect()
    }
}
