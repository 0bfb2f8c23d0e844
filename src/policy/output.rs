//! Which ignored names tools load by themselves, and so are never [output](super::Policy::may_be_output).
//!
//! A build may make any name in its own directory. So a name's shape counts only where git's rules
//! single it out, as they do `.env.local`.

use crate::types::{Content, RelPath};

/// What is loaded from whichever directory a tool is started in or looks into.
const LOADED_ANYWHERE: &str = ".git .envrc .direnv .vscode .idea .zed .devcontainer .husky \
    .claude .codex .agents .gemini .qwen .cursor .windsurf .continue .opencode .cline .roo .kiro \
    .mcp.json .cursorrules .clinerules .windsurfrules .goosehints \
    conftest.py sitecustomize.py usercustomize.py";
/// How the names of agents' instructions start. They end in `.md`.
const INSTRUCTIONS: &str = "AGENT AGENTS CLAUDE GEMINI QWEN";
/// What compilers and `configure` make, whatever the source was called.
const BUILT_EXTENSIONS: &str = "o obj a lib so dylib dll exe wasm class jar pyc d h map gcda gcno \
    gcov out test prof log status tsbuildinfo";
/// Words for one person's or one machine's settings.
const SETTINGS_WORDS: &str = "local override overrides user env config conf settings secret secrets \
    credentials private personal custom hooks";
/// Words for what a tool notes down.
const RECORD_WORDS: &str = "cache coverage log logs lock report result results stats";
const SETTINGS_EXTENSIONS: &str = "json jsonc json5 toml yaml yml ini cfg properties props targets \
    tfvars hcl tf nix work pth mk just sh bash zsh fish ps1 vim el lua iml code-workspace md mdc";

/// How compiled files start: ELF, `ar`, WebAssembly, Java's classes, Mach-O and Windows's programs.
const COMPILED: [&[u8]; 6] =
    [b"\x7fELF", b"!<arch>\n", b"\0asm", b"\xca\xfe\xba\xbe", b"\xcf\xfa\xed\xfe", b"MZ\x90\0"];

/// Whether a compiler made this content. What cannot be read is taken for something else.
pub fn is_compiled(content: &dyn Content) -> bool {
    content.read(0, 8).is_ok_and(|start| COMPILED.iter().any(|magic| start.starts_with(magic)))
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// A file's or a directory's name, in lower case.
struct Name(String);

impl Name {
    fn of(path: &RelPath) -> Self {
        Self(String::from_utf8_lossy(path.name()).to_lowercase())
    }

    fn is_hidden(&self) -> bool {
        self.0.starts_with('.')
    }

    fn has_word(&self, list: &str) -> bool {
        self.0.split(|c: char| !c.is_alphanumeric()).any(|word| has(list, word))
    }

    fn has_extension(&self, list: &str) -> bool {
        self.0.rsplit_once('.').is_some_and(|(_, extension)| has(list, extension))
    }

    fn is_built(&self) -> bool {
        !self.is_hidden() && (self.has_extension(BUILT_EXTENSIONS) || self.0.contains(".so."))
    }

    /// Whether its words say that it holds settings. A program may well be called `user-service`.
    fn says_settings(&self) -> bool {
        let could_be_program = !self.0.contains('.') && !has(SETTINGS_WORDS, &self.0);
        self.has_word(SETTINGS_WORDS) && !could_be_program && !self.is_built()
    }

    fn looks_like_settings(&self) -> bool {
        let is_record = self.has_word(RECORD_WORDS) || self.0.ends_with("cache");
        !is_record && (self.is_hidden() || self.has_extension(SETTINGS_EXTENSIONS))
    }
}

/// Whether tools load this path wherever it lies.
pub(super) fn is_loaded_anywhere(path: &RelPath) -> bool {
    let is_loaded = |name: &[u8]| {
        let name = String::from_utf8_lossy(name);
        let start = name.split('.').next().unwrap_or_default();
        has(LOADED_ANYWHERE, &name) || name.ends_with(".md") && has(INSTRUCTIONS, start)
    };
    let is_of_jj = path.names().any(|name| name == b".jj") && Name::of(path).has_word("config");
    is_of_jj || path.names().any(is_loaded)
}

/// Whether tools are likely to load an ignored path. `top` is the outermost ignored path that it is
/// or lies in, and `is_listed` says that the policy calls it output.
pub(super) fn looks_loaded(path: &RelPath, is_dir: bool, top: &RelPath, is_listed: bool) -> bool {
    let name = Name::of(path);
    if path == top && !is_dir {
        return name.says_settings() || !is_listed && name.looks_like_settings();
    }
    let dir = Name::of(top);
    // `env/` is a Python environment.
    let holds_settings = dir.says_settings() && dir.0 != "env";
    let is_tools_own = dir.is_hidden() && path.parent() == *top && name.says_settings();
    !is_listed && (holds_settings || is_tools_own)
}

#[cfg(test)]
mod tests {
    use crate::policy::Policy;
    use crate::types::RelPath;

    /// `|` ends the outermost ignored directory.
    fn may_be_output(file: &str) -> bool {
        let path = RelPath::ROOT.join(file.replace('|', "/"));
        let top = RelPath::ROOT.join(file.split('|').next().unwrap());
        Policy::default().may_be_output(&path, false, &top)
    }

    #[test]
    fn what_builds_make_may_be_output() {
        let files = "hey user-service cover.out coverage.xml coverage.json .coverage .stylelintcache \
            Cargo.lock package-lock.json src/config.o libenv.so.1 config.h junit.xml a/_version.py \
            dist|config.js dist|.vite/manifest.json site|README.md env|pyvenv.cfg .jj|repo/index/type \
            .docusaurus|routes.json";
        for file in files.split_whitespace() {
            assert!(may_be_output(file), "{file}");
        }
    }

    #[test]
    fn what_tools_load_is_never_output() {
        let files = ".env .env.local web/.env.test .npmrc CLAUDE.local.md mise.local.toml go.work \
            docker-compose.override.yml local_settings.py a.csproj.user CMakeUserPresets.json \
            coverage.config.js .pnp.cjs tests/conftest.py dist|AGENTS.md out|.claude/settings.json \
            .idea|workspace.xml .bundle|config config|a.rb .jj|repo/config.toml .husky|_/h";
        for file in files.split_whitespace() {
            assert!(!may_be_output(file), "{file}");
        }
    }
}
