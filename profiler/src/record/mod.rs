//! A recording's two sides. The collector is root, and runs everything from the probes to the store. The
//! launcher is the user: it starts the command, and steers the collector over a Unix socket.

pub mod collector;
mod connect;
pub mod doctor;
mod foresight;
pub mod launcher;
mod launchers;
pub mod live;
pub mod orders;
mod pipeline;
mod progress;
mod protocol;
mod rank;
mod session;
pub mod signals;
