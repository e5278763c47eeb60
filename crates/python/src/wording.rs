//! The crates' messages in Python's words.

/// `message`, with each Rust call or argument between backticks as Python spells it.
///
/// So `` `Builder::key(Role::IsLast, "done")` `` becomes `` `roles={"is_last": "done"}` ``.
#[cold]
pub(crate) fn in_python(message: &str) -> String {
    let parts = message.split('`').enumerate().map(|(at, part)| {
        let is_quoted = at % 2 == 1;
        is_quoted.then(|| spelling(part)).flatten().unwrap_or_else(|| part.to_owned())
    });
    Vec::from_iter(parts).join("`")
}

fn spelling(rust: &str) -> Option<String> {
    if rust == "Builder::key" {
        return Some("roles".to_owned());
    }
    let rust = rust.trim_start_matches("Builder::").trim_start_matches('.');
    if let Some(mode) = rust.strip_prefix("Autoreset::") {
        return Some(format!("autoreset=\"{mode}\""));
    } else if let Some(arguments) = rust.strip_prefix("key(Role::") {
        let (role, key) = arguments.strip_suffix(')')?.split_once(", ")?;
        return Some(format!("roles={{\"{}\": {key}}}", snake_case(role)));
    }
    let python = match rust {
        "batch size" => "items",
        "final_observations" => "final_obs",
        "lambda" => "lam",
        "resume_writer" => "resume_writers",
        "share_observations(false)" => "share_observations=False",
        _ => return None,
    };
    Some(python.to_owned())
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
