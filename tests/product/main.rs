//! The product as its users meet it: through the command line and the public library.

mod commands;
mod comparison;
mod extension;
mod files;
mod fuzzing;
mod layers;
mod mechanisms;
mod messages;
mod networks;
mod posteriors;
mod reports;
mod resuming;
mod studies;
mod support;
mod walks;
