//! Function, custom and namespaced tools, which the model sees as functions with names of their own.

use std::collections::{HashMap, HashSet};

use tokenweir_types::Message;

use crate::read::{Fields, Function, Toolbox, list, not_one_of, read_allowed_tools};
use crate::{Result, ToolChoice, custom, limits};

/// The namespace of tools that have none, in which Codex may put its own.
const DEFAULT_NAMESPACE: &str = "functions";

/// A tool as the client knows it.
#[derive(Clone, Debug)]
pub(super) struct ClientTool {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) is_custom: bool,
}

/// Between the client's names for tools and the model's.
#[derive(Clone, Debug, Default)]
pub(super) struct ToolNames {
    targets: HashMap<String, ClientTool>,
    shown: HashMap<(Option<String>, String), String>,
    /// The names that the model has been given.
    taken: HashSet<String>,
    /// Those names, by namespace.
    members: HashMap<String, Vec<String>>,
}

/// Tools that are read together.
#[derive(Default)]
struct ToolBatch {
    tools: Vec<(ClientTool, Function)>,
    /// The types of those that are left out.
    hosted: Vec<String>,
}

impl ToolNames {
    /// Reads the `tools` of a request or of an item, under the model's names for them.
    pub(super) fn read_tools(
        &mut self,
        fields: &mut Fields,
        toolbox: &mut Toolbox,
    ) -> Result<Vec<Function>> {
        let mut batch = ToolBatch::default();
        fields.each("tools", |tool| batch.read_tool(tool, None))?;
        toolbox.needs_hosted_search |= batch.hosted.iter().any(|kind| kind == "tool_search");
        toolbox.hosted.append(&mut batch.hosted);
        Ok(self.name(batch))
    }

    /// Reads the `tools` of a `configuration_update`, and tells of the changes in `message`.
    pub(super) fn update(
        &mut self,
        mut update: Fields,
        toolbox: &mut Toolbox,
        message: &mut Message,
    ) -> Result<()> {
        if update.peek("replace").is_some() {
            let former = Vec::from_iter(toolbox.callable_names().map(str::to_owned));
            let kept = update.each("replace", |entry| self.add_entry(entry, toolbox, message))?;
            let kept: HashSet<_> = kept.into_iter().flatten().collect();
            for name in former.iter().filter(|name| !kept.contains(*name)) {
                toolbox.remove(name, message)?;
            }
        }
        update.each("remove", |reference| {
            let names = self.referenced(reference)?;
            names
                .iter()
                .try_for_each(|name| toolbox.remove(name, message))
        })?;
        update.each("add", |entry| self.add_entry(entry, toolbox, message))?;
        Ok(())
    }

    /// Offers the tools that an entry defines or refers to, and returns their names.
    fn add_entry(
        &mut self,
        mut entry: Fields,
        toolbox: &mut Toolbox,
        message: &mut Message,
    ) -> Result<Vec<String>> {
        if let Some(names) = entry.with("reference", |reference| self.referenced(reference))? {
            names
                .iter()
                .try_for_each(|name| toolbox.load(name, message))?;
            return Ok(names);
        }
        let mut batch = ToolBatch::default();
        entry.need_with("definition", |tool| batch.read_tool(tool, None))?;
        let add = |function: Function| {
            let name = function.name.clone();
            toolbox.add(function, message).map(|()| name)
        };
        self.name(batch).into_iter().map(add).collect()
    }

    /// The model's names for the tools that a reference stands for. It has none for a hosted tool.
    fn referenced(&self, mut reference: Fields) -> Result<Vec<String>> {
        Ok(match reference.need::<String>("type")?.as_str() {
            "function" | "custom" => {
                vec![self.shown(reference.take("namespace")?, reference.need("name")?)]
            }
            "namespace" => {
                let members = self.members.get(&reference.need::<String>("name")?);
                members.cloned().unwrap_or_default()
            }
            _hosted => Vec::new(),
        })
    }

    fn name(&mut self, ToolBatch { tools, .. }: ToolBatch) -> Vec<Function> {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for (tool, _) in &tools {
            *uses.entry(tool.name.clone()).or_default() += 1;
            if tool.namespace.is_none() {
                self.taken.insert(tool.name.clone());
                self.shown.remove(&(None, tool.name.clone()));
            }
        }
        let named = tools
            .into_iter()
            .enumerate()
            .map(|(index, (tool, mut function))| {
                if let Some(namespace) = &tool.namespace {
                    function.name = self.name_member(namespace, &tool.name, index);
                    // Models and clients both drop a namespace at times, which does no harm where the name is unique.
                    let is_known =
                        self.taken.contains(&tool.name) || self.targets.contains_key(&tool.name);
                    if uses[&tool.name] == 1 && !is_known {
                        let bare = (None, tool.name.clone());
                        self.shown.insert(bare, function.name.clone());
                        self.targets.insert(tool.name.clone(), tool.clone());
                    }
                }
                self.targets.insert(function.name.clone(), tool);
                function
            });
        named.collect()
    }

    /// The model's name for a tool in a namespace, which no other tool has.
    fn name_member(&mut self, namespace: &str, name: &str, index: usize) -> String {
        let key = (Some(namespace.to_owned()), name.to_owned());
        if let Some(shown) = self.shown.get(&key) {
            return shown.clone();
        }
        let mut shown = qualified(namespace, name);
        while !self.taken.insert(shown.clone()) {
            shown += &format!("_{index}");
        }
        self.shown.insert(key, shown.clone());
        let members = self.members.entry(namespace.to_owned()).or_default();
        members.push(shown.clone());
        shown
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
    pub(super) fn target(&self, shown: &str) -> ClientTool {
        let made_up = || ClientTool {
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
    match namespace {
        DEFAULT_NAMESPACE => name.to_owned(),
        _ => format!("{}__{name}", namespace.trim_end_matches('_')),
    }
}

impl ToolBatch {
    fn read_tool(&mut self, mut tool: Fields, namespace: Option<&str>) -> Result<()> {
        let is_deferred = tool.flag("defer_loading")?;
        let (mut function, is_custom) = match tool.need::<String>("type")?.as_str() {
            "function" => (Function::read(&mut tool, "parameters")?, false),
            "custom" => (custom::read_function(tool)?, true),
            "namespace" if namespace.is_none() => return self.read_namespace(tool),
            hosted => {
                self.hosted.push(hosted.to_owned());
                return Ok(());
            }
        };
        function.is_deferred = is_deferred;
        let tool = ClientTool {
            namespace: namespace.map(str::to_owned),
            name: function.name.clone(),
            is_custom,
        };
        self.tools.push((tool, function));
        limits::TOOLS.check(self.tools.len())
    }

    fn read_namespace(&mut self, mut namespace: Fields) -> Result<()> {
        let name = namespace.need_with("name", Function::check_name)?;
        let first = self.tools.len();
        namespace.need_with("tools", |inner| {
            list(inner, |tool| self.read_tool(tool, Some(&name)))
        })?;
        // Templates have no place for a namespace's description, and it can be long, so its first tool alone carries it.
        let about = namespace
            .take("description")?
            .filter(|about: &String| !about.is_empty());
        if let (Some(about), Some((_, function))) = (about, self.tools.get_mut(first)) {
            function.add_to_description(&format!("About the {name} tools: {about}"));
        }
        Ok(())
    }
}
