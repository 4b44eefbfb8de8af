//! Small chat templates, written briefly. The fuzzers use them too.

/// A template with this Jinja for the assistant's message `m`, in which capitals stand for common pieces.
pub(crate) fn template(turn: &str) -> String {
    let pieces = [
        ("LOOP", "{% for c in m.tool_calls or [] %}"),
        ("EACH", "{% for k, v in c.function.arguments | items %}"),
        ("COMMA", "{{ '' if loop.first else ', ' }}"),
        ("DONE", "{% endfor %}{{ '' }}"),
        ("SOME", "{% if m.tool_calls %}"),
        ("END", "{% endif %}{{ '' }}"),
        ("TEXT", "{{ m.content }}"),
        ("NAME", "{{ c.function.name }}"),
        ("JSON", "{{ c.function.arguments | tojson }}"),
        ("KEY", "{{ k }}"),
        ("RAW", "{{ v if v is string else v | tojson }}"),
    ];
    let turn = pieces.iter().fold(turn.to_owned(), |turn, (word, jinja)| {
        turn.replace(word, jinja)
    });
    format!(
        "{{% if tools %}}<|turn|>system\n{{{{ tools | tojson }}}}<|done|>{{% endif %}}\
         {{% for m in messages %}}<|turn|>{{{{ m.role ~ '\\n' }}}}\
         {{% if m.role == 'assistant' %}}{turn}{{% else %}}{{{{ m.content }}}}{{% endif %}}<|done|>{{% endfor %}}\
         {{% if add_generation_prompt %}}<|turn|>{{{{ 'assistant\\n' }}}}{{% endif %}}"
    )
}
