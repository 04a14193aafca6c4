//! Values that move a share of the way to what they meet, with their derivatives by whatever sets that share.
//!
//! This is the delta rule, `Q <- Q + rate (target - Q)`. An internal reference is the same with a rate of `1 - g`.

/// The value of each of some options. An entry is the value and then its derivatives.
pub struct Memory {
    entries: Vec<f64>,
    width: usize,
    /// NaN if an option begins at its first target.
    initial: f64,
}

impl Memory {
    pub fn new(options: usize, derivatives: usize, initial: Option<f64>) -> Self {
        let width = 1 + derivatives;
        let mut memory =
            Self { entries: vec![0.0; options * width], width, initial: initial.unwrap_or(f64::NAN) };
        memory.forget();
        memory
    }

    pub fn forget(&mut self) {
        self.entries.fill(0.0);
        self.entries.iter_mut().step_by(self.width).for_each(|value| *value = self.initial);
    }

    #[inline]
    pub fn entry(&self, option: usize) -> &[f64] {
        &self.entries[option * self.width..][..self.width]
    }

    /// `rate` is an entry too.
    #[inline]
    pub fn learn(&mut self, option: usize, target: f64, rate: &[f64]) {
        let entry = &mut self.entries[option * self.width..][..self.width];
        if entry[0].is_nan() {
            entry[0] = target;
        }
        let surprise = target - entry[0];
        entry[0] += rate[0] * surprise;
        entry[1..]
            .iter_mut()
            .zip(&rate[1..])
            .for_each(|(own, by)| *own = *own * (1.0 - rate[0]) + by * surprise);
    }
}
