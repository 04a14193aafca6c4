//! A module imports only from the layers above its own, as docs/architecture.md lists them.

use std::path::Path;

use itertools::Itertools;

/// Each row's modules, from the table on that page.
fn layers() -> Vec<Vec<&'static str>> {
    let rows = include_str!("../../docs/architecture.md").lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect()).collect()
}

/// The names that follow `crate::` outside tests and comments.
fn imports(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| imports(&entry.unwrap().path())).collect();
    } else if path.to_string_lossy().ends_with("tests.rs") {
        return Vec::new();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code =
        text.split("\nmod tests {").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
    let name = |rest: &str| rest.chars().take_while(|own| own.is_alphanumeric()).collect();
    code.flat_map(|line| line.split("crate::").skip(1).map(name)).collect()
}

#[test]
fn modules_import_only_from_the_layers_above() {
    let (layers, source) = (layers(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let layer = |name: &str| layers.iter().position(|row| row.contains(&name));
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        // The command line is the last layer, and uses the public names.
        if ["lib", "main", "testing", "cli"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
        let is_allowed = |name: &String| name == module || layer(name).is_some_and(|other| other < own);
        let others = imports(&path).into_iter().filter(|name| !is_allowed(name)).unique().collect_vec();
        assert!(others.is_empty(), "`{module}` imports {others:?}");
    }
}
