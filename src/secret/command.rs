//! A launch command as reports may show it. It is made to be published, so a value is shown only if
//! it is known to be harmless.

use regex::Captures;

use super::known::{HIDDEN, is_secret_name, scrub_settings};
use crate::lazy_regex::LazyRegex;

/// A quoted text, a sign that ends a command, or a word.
static PIECE: LazyRegex =
    LazyRegex::new(r#"[;|&(\n]|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\\S|\$\([^)]*\)|[^\s;|&()\\])+|\\\n"#);
static SETTING: LazyRegex = LazyRegex::new(r"(?s)^(-{0,2}[A-Za-z_][\w.-]*)=(.*)");
static NUMBER: LazyRegex =
    LazyRegex::new(r"(?i)^(?:[-+]?[0-9][0-9.,:e-]*[kmgb]{0,2}|true|false|on|off|auto|none|all)?$");
static ONLY_A_VARIABLE: LazyRegex = LazyRegex::new(r"^\$(?:\(.*|\w+|\{\w+\})$");
/// The names of engines' flags and variables that take words, and of those of containers.
static HARMLESS_NAME: LazyRegex = LazyRegex::new(
    r"(?ix) ^-(?:m|ct[kv]d?|hf|md|sm|dev|v|f|q|o)$ | ^(?:vllm|sglang|sgl|trtllm|tllm|llama|ggml|cuda|nccl|omp|torch|pytorch|hip|rocm)_ | (?:^|[_.-])(?:
    model|models|weights|tokenizer|revision|alias|name|template|[a-z]*type|precision|quantization|quant|format|backend|engine|impl|parser|plugin|method|algorithm|policy|mode|level|config|overrides?|kwargs|options|scaling|attn|attention|cache|spec|speculative|draft|lora|device|devices|gpus|host|network|ipc|runtime|image|volume|partition|gres|dir|path|file|repository|home
  )(?:$|[_.-])",
);
/// A file, a model, an image or a URL.
static PLACE: LazyRegex = LazyRegex::new(
    r"^(?:[\w.~$@{}:\[\]?-]*/[\w./@:${}\[\]?-]*|[\w.-]+\.(?:py|sh|gguf|ya?ml|json|log|txt|sif|launch_server)|(?:vllm|sglang|dynamo)[\w.:-]*|[0-9]?[<>].*)$",
);
static KEY_LIKE: LazyRegex = LazyRegex::new(
    r"^(?:(?:sk-|hf_[A-Za-z0-9]{8}|gh[opsu]_|glpat-|nvapi-|xox.-|eyJ).*|[\w+-]*[A-Za-z0-9]{20}[\w+-]*)$",
);
/// A revision or an image's digest is taken with what leads to it, and so looks like no key.
static WORD: LazyRegex =
    LazyRegex::new(r#"(?:[\w-]*revision[ =]|:)[0-9a-f]{40}(?:[0-9a-f]{24})?\b|[^\s'"=,:;\\]+"#);
static QUERY: LazyRegex = LazyRegex::new(r#"(://[^\s'"?]*\?)[^\s'"]+"#);

/// These are followed by another program, or by a model.
const LAUNCHERS: [&str; 18] = [
    "exec", "env", "export", "sudo", "nohup", "time", "setsid", "srun", "mpirun", "run", "serve",
    "launch", "uv", "docker", "sh", "bash", "python", "python3",
];
const SERVERS: [&str; 5] = [
    "trtllm-serve",
    "llama-server",
    "tritonserver",
    "embedded-server",
    "ssh",
];

pub fn hide_in_command(command: &str) -> String {
    let scrubbed = scrub_settings(&QUERY.replace_all(command, format!("${{1}}{HIDDEN}")));
    let harmless = only_harmless(&scrubbed);
    let by_shape = WORD.replace_all(&harmless, |found: &Captures| {
        let word = &found[0];
        let is_plain_name = word.chars().all(char::is_alphabetic);
        if KEY_LIKE.is_match(word) && !is_plain_name {
            HIDDEN.to_owned()
        } else {
            word.to_owned()
        }
    });
    by_shape.into_owned()
}

fn only_harmless(command: &str) -> String {
    let (mut flag, mut is_program) = (String::new(), true);
    let shown = PIECE.replace_all(command, |found: &Captures| {
        let piece = &found[0];
        if piece == "\\\n" {
            return piece.to_owned();
        }
        if [";", "|", "&", "(", "\n"].contains(&piece) {
            (flag, is_program) = (String::new(), true);
            return piece.to_owned();
        }
        let (name, word) = (std::mem::take(&mut flag), unquoted(piece));
        if let Some(setting) = SETTING.captures(piece) {
            return format!("{}={}", &setting[1], shown_value(&setting[1], &setting[2]));
        }
        // A short flag may run into its value.
        if piece.starts_with("--")
            || (piece.starts_with('-') && piece.len() <= 5 && !NUMBER.is_match(piece))
        {
            flag = piece.to_owned();
            return piece.to_owned();
        }
        // A command may be handed on whole, as to `sh -c`.
        if word.len() < piece.len()
            && (word.contains(" --") || name == "-c")
            && !is_secret_name(&name)
        {
            return format!("{0}{1}{0}", &piece[..1], only_harmless(word));
        }
        let is_launcher = LAUNCHERS.contains(&word) || SERVERS.contains(&word);
        let is_known =
            std::mem::replace(&mut is_program, is_launcher) && name.is_empty() || is_launcher;
        if is_known && !is_secret_name(&name) {
            piece.to_owned()
        } else {
            shown_value(&name, piece).to_owned()
        }
    });
    shown.into_owned()
}

fn unquoted(piece: &str) -> &str {
    let inside = |quote| piece.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(piece)
}

/// `name` is the value's flag or variable, if it has one.
fn shown_value<'a>(name: &str, value: &'a str) -> &'a str {
    let word = unquoted(value);
    let is_harmless = match name {
        _ if ONLY_A_VARIABLE.is_match(word) => true,
        _ if is_secret_name(name) => false,
        // These take a password in some programs, and a port in others.
        "-p" | "-a" | "-w" => NUMBER.is_match(word) && word.contains(':'),
        _ => NUMBER.is_match(word) || HARMLESS_NAME.is_match(name) || PLACE.is_match(word),
    };
    if is_harmless { value } else { HIDDEN }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_command_loses_its_secrets_and_keeps_its_revisions() {
        for command in [
            "serve --api-key ${MINE:-hush}",
            "REDIS_PASS=hush-x serve",
            "serve -m 'https://example.com/m.gguf?sv=1&sig=hush'",
            "serve --api-key \\\n  hush",
            "login hush0123456789abcdefghij",
        ] {
            assert!(!hide_in_command(command).contains("hush"), "{command}");
        }
        let commit = "0123456789abcdef0123456789abcdef01234567";
        let harmless = format!(
            "run engine:{commit} --revision {commit} --api-key $MY_OWN --max-num-batched-tokens \
             8192"
        );
        assert_eq!(hide_in_command(&harmless), harmless);
    }

    #[test]
    fn only_what_is_known_to_be_harmless_is_shown() {
        for (command, wanted) in [
            (
                "sshpass -p 123456 ssh box 'vllm serve org/m --pass open --port 80'",
                "sshpass -p [hidden] ssh box 'vllm serve org/m --pass [hidden] --port 80'",
            ),
            (
                "REDIS_PW=77 MY_THING=open VLLM_ATTENTION_BACKEND=FLASH run.sh --extra=open open",
                "REDIS_PW=[hidden] MY_THING=[hidden] VLLM_ATTENTION_BACKEND=FLASH run.sh \
                 --extra=[hidden] [hidden]",
            ),
            (
                "mysql -popensesame; echo open | sudo -S true",
                "mysql [hidden]; echo [hidden] | sudo -S true",
            ),
        ] {
            assert_eq!(hide_in_command(command), wanted);
        }
        for command in [
            "llama-server -m f32.gguf --rope-freq-base 50000 -ctk q4_0 -np 4",
            "docker run --gpus all -p 8000:8000 vllm/vllm-openai:v0.9 --kv-cache-dtype fp8 \
             --enforce-eager",
            r#"exec vllm serve smol --speculative-config '{"method": "ngram"}' --port $PORT > log.txt 2>&1"#,
        ] {
            assert_eq!(hide_in_command(command), command);
        }
    }
}
