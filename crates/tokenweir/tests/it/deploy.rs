//! The files in `deploy/`, against the program.

use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::rig::tokenweir;

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[tokio::test]
async fn the_manifests_configuration_passes_the_check() {
    let manifest = read("deploy/kubernetes.yaml");
    let (_, from_start) = manifest.split_once("fleet.toml: |").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, from_start.split_once("\n---").unwrap().0).unwrap();
    let mut check = tokenweir();
    check.envs([
        ("STORE_URL", "postgres://db/tokenweir"),
        ("PLATFORM_KEY", "secret"),
    ]);
    let output = check.arg("check").arg(file.path()).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("model qwen"));
}

#[test]
fn the_dashboard_names_only_metrics_and_labels_that_exist() {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana.json")).unwrap();
    // The snapshot is of a server that has reloaded nothing.
    let promised = read("surface/program/metrics.txt") + "tokenweir_config_reloads_total{outcome}";
    let [metric, label] =
        [r"tokenweir_\w+", r"(\w+)=|\{\{(\w+)\}\}"].map(|pattern| Regex::new(pattern).unwrap());
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = format!("{} {}", target["expr"], target["legendFormat"]);
        let name = metric.find(&query).unwrap().as_str();
        let mut lines = promised
            .lines()
            .map(|line| Vec::from_iter(line.split(['{', ',', '}'])));
        let words = lines.find(|words| words[0] == name).expect(name);
        for (_, [label]) in label.captures_iter(&query).map(|found| found.extract()) {
            assert!(
                words.contains(&label) || ["job", "instance"].contains(&label),
                "{name} has no {label}"
            );
        }
    }
}
