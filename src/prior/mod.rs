//! Prior laws, and the links between a parameter's natural scale and the one that it is modelled on.

mod law;
mod link;
mod parse;

pub use law::Law;
pub use link::Link;
