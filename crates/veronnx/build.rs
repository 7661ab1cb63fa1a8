//! Rebuilds the crate when a built-in scenario changes, which `include_dir!` does not notice.

fn main() {
    println!("cargo::rerun-if-changed=scenarios");
}
