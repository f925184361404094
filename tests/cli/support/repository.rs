//! A git repository of modules.

use super::Project;

/// It lies beside the project.
pub struct Repository<'a>(pub &'a Project);

impl Repository<'_> {
    pub fn url(&self) -> String {
        format!("git::file://{}", self.0.outside("modules").display())
    }

    pub fn git(&self, arguments: &str) -> String {
        let command = self.0.program("git", &format!("-c user.name=t -c user.email=t@example.com {arguments}"));
        command.dir(self.0.outside("modules")).run().ok().stdout.trim().to_owned()
    }

    pub fn commit(&self, path: &str, text: &str) -> String {
        self.0.write(&format!("../modules/{path}"), text);
        self.git("init -q -b main");
        self.git("add -A");
        self.git("commit -q -m change");
        self.git("rev-parse HEAD")
    }
}
