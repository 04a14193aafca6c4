//! Numerical building blocks: vector lanes, special functions, quadrature, small matrices and random streams.

pub mod banded;
pub mod dual;
pub mod elementary;
pub mod interval;
pub mod lanes;
pub mod mixture;
pub mod noise;
pub mod normal;
pub mod quadrature;
pub mod random;
pub mod ribbon;
pub mod slice;
pub mod stats;
pub mod student;
