//! Keeps an agent's tokens the same inside and outside.
//!
//! Renewing a token ends the old one, so a private copy would log the other side out. A mount of the
//! real file would not do either: agents save by renaming over it.
//!
//! Each copy lies directly in a private directory, so no link can come before its name.

mod file;
mod renewal;
mod whole;

use std::path::{Path, PathBuf};

use self::renewal::Renewal;
use self::whole::Whole;

pub struct Login {
    real: PathBuf,
    sharing: Sharing,
    /// The last attempt failed, and that has been logged.
    is_failing: bool,
}

enum Sharing {
    Whole(Whole),
    Renewal(Renewal),
}

impl Login {
    /// Shares a file of nothing but tokens with its copy, `name` in the private directory `top`.
    pub fn whole(real: PathBuf, top: &Path, name: &str) -> Self {
        Self::start(real, |real| Sharing::Whole(Whole::new(real, top.join(name))))
    }

    /// The same for a file from which only renewed tokens may come out.
    pub fn renewed(real: PathBuf, top: &Path, name: &str) -> Self {
        let copy = top.join(name);
        let marker = top.with_extension(format!("{name}.copied"));
        Self::start(real, |real| Sharing::Renewal(Renewal { real, copy, marker }))
    }

    fn start(real: PathBuf, share: impl FnOnce(PathBuf) -> Sharing) -> Self {
        let real = real.canonicalize().unwrap_or(real);
        let mut login = Self { sharing: share(real.clone()), real, is_failing: false };
        login.reconcile();
        login
    }

    /// Carries a change on either side to the other. After a failure the next call tries again;
    /// at worst the agent asks for a new login.
    pub fn reconcile(&mut self) {
        let carried = match &mut self.sharing {
            Sharing::Whole(whole) => whole.reconcile(),
            Sharing::Renewal(renewal) => renewal.reconcile(),
        };
        if let Some(error) = carried.as_ref().err().filter(|_| !self.is_failing) {
            let real = self.real.display();
            log::warn!("cannot bring {real} and its copy in the sandbox into step: {error}");
        }
        self.is_failing = carried.is_err();
    }
}
