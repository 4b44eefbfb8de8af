//! Lists the files in `formats/`, so that adding a built-in format takes no code.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=formats");
    let mut names = fs::read_dir("formats")?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    let include = |name: &std::ffi::OsString| {
        format!(
            "include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/formats/{}\")),",
            name.display()
        )
    };
    let sources: String = names.iter().map(include).collect();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("formats.rs"),
        format!("[{sources}]"),
    )
}
