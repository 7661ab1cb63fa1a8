//! Tests of reading and binding tables through the crate's public interface.

mod binding;
mod csv;
mod expected;
mod support;
