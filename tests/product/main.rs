//! The product as its users meet it: through the command line and the public library.

mod commands;
mod comparison;
mod extension;
mod files;
mod messages;
mod posteriors;
mod support;
mod walks;
