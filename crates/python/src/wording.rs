//! The crates' messages in Python's words.

use stepwell::replay::Role;

/// `message`, with each Rust call or argument between backticks as Python spells it.
///
/// So `` `Builder::key(Role::IsLast, "done")` `` becomes `` `roles={"is_last": "done"}` ``.
#[cold]
pub(crate) fn in_python(message: &str) -> String {
    let parts = message.split('`').enumerate().map(|(at, part)| {
        let is_quoted = at % 2 == 1;
        is_quoted.then(|| spelling(part)).flatten().unwrap_or_else(|| part.to_owned())
    });
    // Python takes all roles in one argument.
    Vec::from_iter(parts).join("`").replace("}` and `roles={", ", ")
}

fn spelling(rust: &str) -> Option<String> {
    if let Some(call) = rust.strip_prefix("Builder::") {
        return setting(call);
    } else if let Some(mode) = rust.strip_prefix("Autoreset::") {
        return Some(format!("autoreset=\"{mode}\""));
    }
    let python = match rust {
        "SavedReplay::in_checkpoint" => "Replay.load(Checkpoints(directory).latest())",
        "batch size" => "items",
        "final_observations" => "final_obs",
        "lambda" => "lam",
        "resume_writer" => "resume_writers",
        _ => return None,
    };
    Some(python.to_owned())
}

/// The argument for a call of the builder.
fn setting(call: &str) -> Option<String> {
    let Some((method, arguments)) = call.strip_suffix(')').and_then(|call| call.split_once('('))
    else {
        return Some(if call == "key" { "roles" } else { call }.to_owned());
    };
    let (role, key) = match method {
        "key" => arguments.split_once(", ")?,
        "without_role" => (arguments, "None"),
        _ => return None,
    };
    let role = Role::ALL.iter().find(|own| format!("Role::{own:?}") == role)?;
    Some(format!("roles={{\"{}\": {key}}}", role.name()))
}
