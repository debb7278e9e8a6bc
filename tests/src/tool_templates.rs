//! Checkpoints with each way in which chat templates write tools.

use crate::Checkpoint;

/// Tools after the system prompt, calls as JSON in tags, and results in one user message: as Qwen and Granite do.
const TAGGED: &str = r#"
{%- set has = messages[0].role == 'system' %}
{{- '<s>system\n' + (messages[0].content if has else 'Help.') }}
{%- if tools %}{{ '\n\n<tools>' }}{% for tool in tools %}{{ '\n' + tool | tojson }}{% endfor %}{{ '\n</tools>' }}{% endif %}
{{- '</s>' }}
{%- for m in messages if m.role != 'system' %}
    {%- if m.role == 'tool' %}
        {{- '' if loop.previtem.role == 'tool' else '<s>user' }}{{ '\n<tool_response>' + m.content + '</tool_response>' }}
        {{- '' if not loop.last and loop.nextitem.role == 'tool' else '</s>' }}
    {%- else %}
        {{- '<s>' + m.role + '\n' + m.content }}
        {%- for call in m.tool_calls or [] %}
            {{- '\n' if m.content or not loop.first else '' }}{{ '<tool_call>' + call.function | tojson + '</tool_call>' }}
        {%- endfor %}{{ '</s>' }}
    {%- endif %}
{%- endfor %}{{ '<s>assistant\n' if add_generation_prompt else '' }}"#;

/// Indented tools in the first user message, one call as bare JSON, and quoted results: as Llama 3 does.
const UNTAGGED: &str = r#"
{{- '<s>system\n' + ('Tools: on\n' if tools else '') + (messages[0].content if messages[0].role == 'system' else '') + '</s>' }}
{%- for m in messages if m.role != 'system' %}
    {{- '<s>' + ('output' if m.role == 'tool' else m.role) + '\n' }}
    {%- if loop.first %}{% for tool in tools or [] %}{{ tool | tojson(indent=2) + '\n\n' }}{% endfor %}{% endif %}
    {%- if m.tool_calls %}
        {{- raise_exception('one call at a time') if m.tool_calls | length > 1 else '' }}
        {{- {'name': m.tool_calls[0].function.name, 'parameters': m.tool_calls[0].function.arguments} | tojson }}
    {%- else %}{{ m.content | tojson if m.role == 'tool' else m.content }}{% endif %}{{ '</s>' }}
{%- endfor %}{{ '<s>assistant\n' if add_generation_prompt else '' }}"#;

/// A template with the tools in its system prompt, and a role for results. `DECLARE` and `CALLS` are to be replaced.
const OPEN: &str = r#"
{{- '<s>system\n' + (messages[0].content if messages[0].role == 'system' else '') }}
{%- if tools %}DECLARE{% endif %}{{ '</s>' }}
{%- for m in messages if m.role != 'system' %}
    {{- '<s>' + m.role + '\n' + m.content }}{% if m.tool_calls %}CALLS{% endif %}{{ '</s>' }}
{%- endfor %}{{ '<s>assistant\n' if add_generation_prompt else '' }}"#;
const LISTED: &str = "{{ ' Tools: ' + tools | map(attribute='function') | list | tojson }}";
const PRINTED: &str = "{% for tool in tools %}{{ '\\n' ~ tool }}{% endfor %}{{ '\\nUse <tool_call>.' }}";
const PYTHON_CALLS: &str = "<|tool_call_start|>[{% for call in m.tool_calls %}{{ call.function.name }}(\
    {% for key, value in call.function.arguments.items() %}{{ key }}={{ ([value] | string)[1:-1] }}{{ '' if loop.last else ', ' }}\
    {% endfor %}){{ '' if loop.last else ', ' }}{% endfor %}]<|tool_call_end|>";
const XML_CALLS: &str = "{% for call in m.tool_calls %}<tool_call><function={{ call.function.name }}>\
    {% for key, value in call.function.arguments.items() %}<parameter={{ key }}>{{ value if value is string else value | tojson }}\
    </parameter>{% endfor %}</tool_call>{% endfor %}";

impl Checkpoint {
    /// One for each way to call tools, by name. The last has a template that knows nothing of tools.
    pub fn tool_users() -> [(&'static str, Self); 7] {
        let open = |declare, calls| OPEN.replace("DECLARE", declare).replace("CALLS", calls);
        let tags = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<tools>", "</tools>"];
        let marks = ["<|tool_call_start|>", "<|tool_call_end|>"];
        let ways: [(_, _, &[_]); 7] = [
            ("tagged", Some(TAGGED.to_owned()), &tags),
            ("untagged", Some(UNTAGGED.to_owned()), &[]),
            ("python", Some(open(LISTED, PYTHON_CALLS)), &marks),
            ("xml", Some(open(LISTED, XML_CALLS)), &tags),
            ("python by convention", Some(open(LISTED, "")), &marks),
            ("tagged by convention", Some(open(PRINTED, "")), &tags),
            ("plain", None, &[]),
        ];
        ways.map(|(name, template, tokens)| {
            let mut checkpoint = Self::default();
            checkpoint.config["max_position_embeddings"] = 4096.into();
            tokens.iter().for_each(|text| checkpoint.add_token(text, text.starts_with("<|"), false));
            if let Some(template) = template {
                checkpoint.tokenizer_config["chat_template"] = template.trim_start().into();
            }
            (name, checkpoint)
        })
    }
}
