//! The rooms of `src/server/` use only the rooms below them.

use std::fs;
use std::path::Path;

use regex::Regex;

/// From the top down.
const ROOMS: [&str; 6] = [
    "routes",
    "generate",
    "media",
    "catalog",
    "http",
    "telemetry",
];

/// The crate's modules that know nothing of the server.
const BELOW_THE_SERVER: [&str; 3] = ["case", "explain", "turn_log"];

/// The paths in a module's source that lead up from its room. `module` starts with the room.
///
/// Another room must be named in full, as `crate::server::http`, since that is all that this check follows.
fn paths_leading_up(module: &[&str], source: &str) -> Vec<String> {
    let floor = ROOMS.iter().position(|room| *room == module[0]);
    let allowed_rooms = &ROOMS[floor.unwrap_or_else(|| panic!("{} is in no room", module[0]))..];
    let unit_tests_start = source.find("mod tests {").unwrap_or(source.len());
    let paths = Regex::new(r"\bcrate::(server::)?(\w*)|\b(?:super::)+").unwrap();
    let leading_up = paths.captures_iter(source).filter(|path| {
        let whole = path.get(0).unwrap();
        let depth = module.len() + usize::from(whole.start() > unit_tests_start);
        match (path.get(1), path.get(2)) {
            (Some(_), Some(room)) => !allowed_rooms.contains(&room.as_str()),
            (None, Some(sibling)) => !BELOW_THE_SERVER.contains(&sibling.as_str()),
            (_, None) => whole.as_str().matches("super").count() >= depth,
        }
    });
    leading_up.map(|path| path[0].to_owned()).collect()
}

/// Checks the files under `folder`, and counts them.
fn check_folder(folder: &Path, parent: &[&str]) -> usize {
    let mut files = 0;
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" {
            parent
        } else {
            &[parent, &[name]].concat()
        };
        if path.is_dir() {
            files += check_folder(&path, module);
        } else if path.extension() == Some("rs".as_ref()) && !matches!(module, [] | ["controls"]) {
            let paths = paths_leading_up(module, &fs::read_to_string(&path).unwrap());
            assert!(paths.is_empty(), "{} uses {paths:?}", path.display());
            files += 1;
        }
    }
    files
}

#[test]
fn no_file_uses_a_room_above_it() {
    let server = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/server");
    assert!(check_folder(&server, &[]) > ROOMS.len());
}

#[test]
fn the_check_finds_each_way_up() {
    for (source, leads_up) in [
        ("use crate::server::http::Owner;", false),
        ("use super::ServedModel;", false),
        ("use crate::explain::Explainer;", false),
        ("use crate::server::generate::Answer;", true),
        ("let state = crate::server::routes::state();", true),
        ("use crate::server::Server;", true),
        ("use crate::server::{http, routes};", true),
        ("use crate::{server::routes};", true),
        ("use crate::cli::run;", true),
        ("use super::super::routes;", true),
    ] {
        let paths = paths_leading_up(&["catalog", "prompt"], source);
        assert_eq!(!paths.is_empty(), leads_up, "{source}");
    }
}
