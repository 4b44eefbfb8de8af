//! The decoder's tests, through its public interface.

mod cases;
mod format_files;
mod hostile;
mod laws;
mod pieces;
mod position;
mod slip;
mod slips;
mod tokens;
mod trace;
