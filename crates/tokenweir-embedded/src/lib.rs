//! A small CPU inference engine for tokenweir.
