//! Function, custom and namespaced tools, which the model sees as functions with names of their own.

use std::collections::{HashMap, HashSet};

use super::custom;
use crate::read::{Fields, Function, Toolbox, list, not_one_of, read_allowed_tools};
use crate::{Result, ToolChoice, limits};

/// A tool as the client knows it.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) is_custom: bool,
}

/// Between the client's names for tools and the model's.
#[derive(Debug, Default)]
pub(super) struct ToolNames {
    targets: HashMap<String, Target>,
    shown: HashMap<(Option<String>, String), String>,
}

impl ToolNames {
    /// Reads `tools` into `toolbox`.
    pub(super) fn read(body: &mut Fields, toolbox: &mut Toolbox) -> Result<Self> {
        let mut tools = Vec::new();
        body.each("tools", |tool| read_tool(tool, None, &mut tools))?;

        let mut taken = HashSet::new();
        let mut uses: HashMap<String, usize> = HashMap::new();
        for (target, _) in &tools {
            *uses.entry(target.name.clone()).or_default() += 1;
            taken.extend(target.namespace.is_none().then(|| target.name.clone()));
        }
        let mut names = Self::default();
        for (index, (target, mut function)) in tools.into_iter().enumerate() {
            if let Some(namespace) = &target.namespace {
                function.name = qualified(namespace, &target.name);
                while !taken.insert(function.name.clone()) {
                    function.name += &format!("_{index}");
                }
                // Models and clients both drop a namespace at times, which does no harm where the name is unique.
                if uses[&target.name] == 1 && !taken.contains(&target.name) {
                    names
                        .shown
                        .insert((None, target.name.clone()), function.name.clone());
                    names.targets.insert(target.name.clone(), target.clone());
                }
                names.shown.insert(
                    (target.namespace.clone(), target.name.clone()),
                    function.name.clone(),
                );
            }
            names.targets.insert(function.name.clone(), target);
            toolbox.add(function)?;
        }
        Ok(names)
    }

    /// The model's name for a tool, which in the history need not be on offer any more.
    pub(super) fn shown(&self, namespace: Option<String>, name: String) -> String {
        let key = (namespace.filter(|namespace| !namespace.is_empty()), name);
        match (self.shown.get(&key), key) {
            (Some(shown), _) => shown.clone(),
            (None, (Some(namespace), name)) => qualified(&namespace, &name),
            (None, (None, name)) => name,
        }
    }

    /// The tool that the model called, which it may have made up.
    pub(super) fn target(&self, shown: &str) -> Target {
        let made_up = || Target {
            namespace: None,
            name: shown.to_owned(),
            is_custom: false,
        };
        self.targets.get(shown).cloned().unwrap_or_else(made_up)
    }

    /// Reads a `tool_choice` that is an object.
    pub(super) fn read_choice(&self, mut choice: Fields, toolbox: &Toolbox) -> Result<ToolChoice> {
        let read_name = |mut tool: Fields| {
            let namespace = tool.take("namespace")?;
            tool.need_with("name", |name| toolbox.offered(self.shown(namespace, name)))
        };
        match choice.need::<String>("type")?.as_str() {
            "function" | "custom" => read_name(choice).map(ToolChoice::Named),
            "allowed_tools" => read_allowed_tools(choice, |mut tool| {
                match tool.need::<String>("type")?.as_str() {
                    "function" | "custom" => read_name(tool).map(Some),
                    "namespace" => Err(not_one_of(
                        "namespace",
                        "each of its tools, with `namespace`",
                    )
                    .in_field("type")),
                    _hosted => Ok(None),
                }
            }),
            other => Err(not_one_of(other, "function, custom or allowed_tools").in_field("type")),
        }
    }
}

fn qualified(namespace: &str, name: &str) -> String {
    format!("{}__{name}", namespace.trim_end_matches('_'))
}

fn read_tool(
    mut tool: Fields,
    namespace: Option<&str>,
    tools: &mut Vec<(Target, Function)>,
) -> Result<()> {
    let (function, is_custom) = match tool.need::<String>("type")?.as_str() {
        "function" => (Function::read(&mut tool, "parameters")?, false),
        "custom" => (custom::read_function(tool)?, true),
        "namespace" if namespace.is_none() => return read_namespace(tool, tools),
        hosted => {
            tracing::info!(kind = ?format!("{hosted:.64}"), "left a hosted tool out of the prompt");
            return Ok(());
        }
    };
    tools.push((
        Target {
            namespace: namespace.map(str::to_owned),
            name: function.name.clone(),
            is_custom,
        },
        function,
    ));
    limits::TOOLS.check(tools.len())
}

fn read_namespace(mut namespace: Fields, tools: &mut Vec<(Target, Function)>) -> Result<()> {
    let name = namespace.need_with("name", Function::check_name)?;
    let first = tools.len();
    namespace.need_with("tools", |inner| {
        list(inner, |tool| read_tool(tool, Some(&name), tools))
    })?;
    // Templates have no place for a namespace's description, and it can be long, so its first tool alone carries it.
    let about = namespace
        .take("description")?
        .filter(|about: &String| !about.is_empty());
    if let (Some(about), Some((_, function))) = (about, tools.get_mut(first)) {
        function.add_to_description(&format!("About the {name} tools: {about}"));
    }
    Ok(())
}
