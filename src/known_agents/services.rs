//! The model services.

use super::row::Service;

const fn service(hosts: &'static str, keys: &'static [&'static str]) -> Service {
    Service { hosts, keys, base_urls: &[], clouds: &[] }
}

pub const CLAUDE: Service = Service {
    hosts: "api.anthropic.com console.anthropic.com platform.claude.com claude.ai claude.com",
    keys: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "CLAUDE_CODE_OAUTH_TOKEN",
    ],
    base_urls: &[
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_VERTEX_BASE_URL",
    ],
    clouds: &[
        (
            "CLAUDE_CODE_USE_BEDROCK",
            "bedrock-runtime.{AWS_REGION|us-east-1}.amazonaws.com \
             bedrock.{AWS_REGION|us-east-1}.amazonaws.com",
        ),
        (
            "CLAUDE_CODE_USE_VERTEX",
            "{CLOUD_ML_REGION|us-east5}-aiplatform.googleapis.com aiplatform.googleapis.com \
             oauth2.googleapis.com",
        ),
        ("ANTHROPIC_FOUNDRY_RESOURCE", "{ANTHROPIC_FOUNDRY_RESOURCE|}.services.ai.azure.com"),
    ],
};

pub const CODEX: Service = Service {
    base_urls: &["OPENAI_BASE_URL", "CODEX_OSS_BASE_URL"],
    ..service(
        "api.openai.com auth.openai.com chatgpt.com",
        &["CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY"],
    )
};

pub const GEMINI: Service = Service {
    hosts: "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com",
    keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    base_urls: &["GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT"],
    clouds: &[(
        "GOOGLE_GENAI_USE_VERTEXAI",
        "{GOOGLE_CLOUD_LOCATION|us-central1}-aiplatform.googleapis.com aiplatform.googleapis.com",
    )],
};

pub const CURSOR: Service = Service {
    base_urls: &["CURSOR_API_ENDPOINT"],
    ..service("*.cursor.sh *.cursorapi.com cursor.com", &["CURSOR_API_KEY"])
};

/// It does not take `GH_TOKEN` or `GITHUB_TOKEN`, which can usually push.
pub const COPILOT: Service = Service {
    base_urls: &["COPILOT_PROVIDER_BASE_URL"],
    ..service(
        "*.githubcopilot.com api.github.com",
        &["COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"],
    )
};

pub const AMP: Service =
    Service { base_urls: &["AMP_URL"], ..service("ampcode.com", &["AMP_API_KEY"]) };

pub const CLINE: Service = Service {
    base_urls: &["CLINE_API_BASE_URL"],
    ..service("api.cline.bot api.workos.com", &["CLINE_API_KEY"])
};

/// Its own models, and its list of everyone's.
pub const OPENCODE: Service = Service {
    base_urls: &["OPENCODE_MODELS_URL"],
    ..service("opencode.ai models.opencode.ai", &["OPENCODE_API_KEY"])
};

pub const QWEN: Service = service(
    "chat.qwen.ai portal.qwen.ai dashscope.aliyuncs.com *.dashscope.aliyuncs.com \
     dashscope-intl.aliyuncs.com dashscope-us.aliyuncs.com \
     token-plan.cn-beijing.maas.aliyuncs.com token-plan.ap-southeast-1.maas.aliyuncs.com",
    &["BAILIAN_CODING_PLAN_API_KEY", "BAILIAN_TOKEN_PLAN_API_KEY", "DASHSCOPE_API_KEY"],
);

/// The common providers, for an agent that works with any.
pub const COMMON: Service = Service {
    hosts: "api.anthropic.com platform.claude.com api.openai.com auth.openai.com chatgpt.com \
            generativelanguage.googleapis.com openrouter.ai *.githubcopilot.com api.deepseek.com \
            api.groq.com api.mistral.ai api.x.ai api.cerebras.ai api.moonshot.ai api.z.ai",
    keys: &[
        "ANTHROPIC_API_KEY",
        "CEREBRAS_API_KEY",
        "DEEPSEEK_API_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_GENERATIVE_AI_API_KEY",
        "GROQ_API_KEY",
        "MISTRAL_API_KEY",
        "MOONSHOT_API_KEY",
        "OPENAI_API_KEY",
        "OPENROUTER_API_KEY",
        "XAI_API_KEY",
        "ZAI_API_KEY",
    ],
    base_urls: &["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"],
    clouds: &[],
};

/// The names by which aider moves a provider.
pub const AIDER: Service = Service {
    base_urls: &[
        "AIDER_OPENAI_API_BASE",
        "ANTHROPIC_API_BASE",
        "AZURE_API_BASE",
        "LM_STUDIO_API_BASE",
        "OLLAMA_API_BASE",
        "OPENAI_API_BASE",
    ],
    ..service("", &["AIDER_ANTHROPIC_API_KEY", "AIDER_OPENAI_API_KEY", "AZURE_API_KEY"])
};

/// The names by which goose does.
pub const GOOSE: Service = Service {
    base_urls: &["ANTHROPIC_HOST", "OLLAMA_HOST", "OPENAI_HOST"],
    ..service("", &["GOOGLE_API_KEY"])
};
