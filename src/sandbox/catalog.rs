//! What is known about other programs: where they keep keys, sockets, caches and settings.

use super::scratch::Use;
use crate::types::tool_dir::{Tool, cache};

/// The directories that are empty and private in every run. `/run` holds most of the sockets that
/// start programs.
pub const SCRATCH: &[(&str, Use)] = &[
    ("/run", Use::Runtime),
    ("/dev/shm", Use::Data),
    ("/var/tmp", Use::Data),
    ("/tmp", Use::Builds),
];

/// What ordinary programs need from below the scratch directories.
pub const SYSTEM_SHOWN: &[&str] =
    &["/etc/resolv.conf", "/run/current-system", "/run/opengl-driver", "/run/media"];

/// Sockets that only look up names.
pub const HARMLESS_SOCKETS: &[&str] = &["/var/lib/sss/pipes/nss"];

/// The system's keys and sockets that are hidden.
pub const SYSTEM_HIDDEN: &[&str] = &[
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    // Root's files seem to be nobody's inside, and ssh will not start if it includes one of those.
    "/etc/ssh/ssh_config.d",
    "/mnt/wsl/docker-desktop",
    "/mnt/wslg",
    "/nix/var/nix/daemon-socket",
    "/var/lib/incus",
    "/var/lib/lxd",
    "/var/snap/lxd/common",
];

/// What is hidden below the home directory.
pub const HOME_HIDDEN: &[&str] = &[
    // Keys, and the agents that hold them.
    ".1password",
    ".gnupg",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".password-store",
    ".pki",
    ".ssh",
    // Ways to start a program elsewhere.
    ".ICEauthority",
    ".Xauthority",
    ".colima",
    ".config/emacs/server",
    ".dbus",
    ".docker",
    ".emacs.d/server",
    ".kube",
    ".lima",
    ".local/share/containers",
    ".local/share/jupyter/runtime",
    ".local/share/wezterm",
    ".screen",
    // Browsers' sessions.
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/google-chrome",
    ".config/google-chrome-beta",
    ".config/google-chrome-unstable",
    ".config/microsoft-edge",
    ".config/mozilla",
    ".config/opera",
    ".config/vivaldi",
    ".librewolf",
    ".local/share/epiphany",
    ".mozilla",
    "snap/brave",
    "snap/chromium",
    "snap/firefox",
];

/// Whether a file in `~/.ssh` holds no secret. With these, naming the agent's socket is enough.
pub fn is_public_ssh_file(name: &str) -> bool {
    name.ends_with(".pub") || ["allowed_signers", "config", "known_hosts"].contains(&name)
}

/// Variables that lead to a socket or key. Each is unset, and its path hidden, unless the policy
/// makes that path writable.
pub const HANDLES: &[&str] = &[
    "ALACRITTY_SOCKET",
    "CONTAINER_HOST",
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "DOCKER_HOST",
    "GNUPGHOME",
    "GPG_AGENT_INFO",
    "I3SOCK",
    "KITTY_LISTEN_ON",
    "NVIM",
    "NVIM_LISTEN_ADDRESS",
    "SCREENDIR",
    "SSH_AUTH_SOCK",
    "SWAYSOCK",
    "TMUX",
    "VSCODE_GIT_IPC_HANDLE",
    "VSCODE_IPC_HOOK",
    "VSCODE_IPC_HOOK_CLI",
    "WAYLAND_DISPLAY",
    "WEZTERM_UNIX_SOCKET",
    "WSL_INTEROP",
    "XAUTHORITY",
];

/// Variables that lead to a tool's installation or certificates, which may lie among documents.
pub const TOOL_VARIABLES: &[&str] = &[
    "ANDROID_HOME",
    "CONDA_PREFIX",
    "CURL_CA_BUNDLE",
    "DOTNET_ROOT",
    "GIT_SSL_CAINFO",
    "GOROOT",
    "JAVA_HOME",
    "NODE_EXTRA_CA_CERTS",
    "NVM_DIR",
    "PIP_CERT",
    "PYENV_ROOT",
    "REQUESTS_CA_BUNDLE",
    "RUSTUP_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VIRTUAL_ENV",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];

/// Variables that are always unset.
pub const UNSET: &[&str] = &[
    "CLAUDE_CODE_SSE_PORT",
    "DISPLAY",
    "KAIZA_BOOTSTRAP_SECRET",
    "KAIZA_LOG",
    "SESSION_MANAGER",
    "SSH_AGENT_PID",
    "STY",
    "TMUX_PANE",
];

pub const CARGO: Tool = Tool {
    always: true,
    shown: &["bin", "config", "config.toml", "env", "env.fish"],
    ..cache("cargo", ".cargo", Some("CARGO_HOME"))
};

/// The tools that get a private directory. A directory comes before those that may lie in it.
pub const TOOLS: &[Tool] = &[
    Tool {
        always: true,
        shown: &[
            "Cypress",
            "ms-playwright",
            "node/corepack",
            "puppeteer",
            "pypoetry/virtualenvs/*",
        ],
        ..cache("cache", ".cache", Some("XDG_CACHE_HOME"))
    },
    Tool {
        always: true,
        shown: &["home-manager", "nix"],
        ..cache("state", ".local/state", Some("XDG_STATE_HOME"))
    },
    CARGO,
    Tool { always: true, ..cache("npm", ".npm", Some("npm_config_cache")) },
    cache("pip", ".cache/pip", Some("PIP_CACHE_DIR")),
    cache("uv", ".cache/uv", Some("UV_CACHE_DIR")),
    cache("fish", ".local/share/fish", None),
    cache("pnpm", ".local/share/pnpm/store", Some(super::pnpm::STORE_VARIABLE)),
    cache("yarn", ".yarn/berry", None),
    cache("bun", ".bun/install/cache", None),
    cache("go", "go/pkg", Some("GOMODCACHE")),
    Tool { shown: &["settings.xml", "toolchains.xml"], ..cache("maven", ".m2", None) },
    Tool {
        shown: &["gradle.properties", "init.d", "init.gradle"],
        ..cache("gradle", ".gradle", Some("GRADLE_USER_HOME"))
    },
];
