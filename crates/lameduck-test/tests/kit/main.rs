//! The kit through its public interface, under paused time.

mod gate;
mod memory;
