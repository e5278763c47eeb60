//! `cargo xtask book`: checking the manual, and building it with mdBook.

mod page;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;
use page::{Link, Page};

const BOOK: &str = "docs";
const CONTENTS: &str = "docs/SUMMARY.md";
/// It includes the pages whose Rust blocks are doctests. A crate includes its own README.
const DOCTESTS: &str = "examples/src/lib.rs";
/// Rust is run or compiled by rustdoc, and Python by `test_manual.py`. `ignore` is not among them.
const LANGUAGES: [&str; 6] = ["json", "py", "python", "sh", "text", "toml"];
const RUST_MARKS: [&str; 3] = ["rust", "no_run", "standalone_crate"];

/// The pages, by their paths from the workspace's root.
type Pages = BTreeMap<PathBuf, Page>;

/// Checks the manual, and builds it under `target/book`.
pub(crate) fn build() -> Result<()> {
    let pages = checked_pages()?;
    let output = shell::target().join("book");
    let mut mdbook = Command::new("mdbook");
    mdbook.arg("build").arg(shell::root()).arg("--dest-dir").arg(output.join(BOOK));
    shell::run(&mut mdbook).context("this needs mdBook 0.5: `cargo install mdbook`")?;

    // The examples that the book links to go beside it, so that those links work too.
    let chapters = pages.iter().filter(|(path, _)| path.starts_with(BOOK));
    for link in chapters.flat_map(|(_, page)| page.links()) {
        if !link.target.starts_with(BOOK) {
            let copy = output.join(&link.target);
            fs::create_dir_all(copy.parent().context("a link to the root")?)?;
            fs::copy(shell::root().join(&link.target), copy)?;
        }
    }
    println!("Open {}", output.join(BOOK).join("index.html").display());
    Ok(())
}

/// Fails if a link is broken, a page is not in the contents, or a block of code is not tested.
pub(crate) fn check() -> Result<()> {
    checked_pages().map(drop)
}

fn checked_pages() -> Result<Pages> {
    let pages = read_pages()?;
    let faults = faults(&pages, &fs::read_to_string(shell::root().join(DOCTESTS))?);
    ensure!(faults.is_empty(), "the manual has faults:\n{}", faults.join("\n"));
    Ok(pages)
}

fn read_pages() -> Result<Pages> {
    let mut paths =
        ["README.md", "CONTRIBUTING.md", "examples/README.md"].map(PathBuf::from).to_vec();
    for entry in fs::read_dir(shell::root().join(BOOK))? {
        paths.push(Path::new(BOOK).join(entry?.file_name()));
    }
    for entry in fs::read_dir(shell::root().join("crates"))? {
        paths.push(Path::new("crates").join(entry?.file_name()).join("README.md"));
    }
    let mut pages = Pages::new();
    for path in paths.into_iter().filter(|path| is_markdown(path)) {
        let text = fs::read_to_string(shell::root().join(&path));
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let page = Page::parse(&path, &text);
        pages.insert(path, page);
    }
    Ok(pages)
}

fn faults(pages: &Pages, doctests: &str) -> Vec<String> {
    let contents = pages.get(Path::new(CONTENTS)).map(Page::links).unwrap_or_default();
    let mut faults = Vec::new();
    for (path, page) in pages {
        let name = path.to_string_lossy().replace('\\', "/");
        let is_chapter = path.starts_with(BOOK);
        if is_chapter && name != CONTENTS && !contents.iter().any(|link| link.target == *path) {
            faults.push(format!("{name}: {CONTENTS} does not list it"));
        }
        for link in page.links() {
            if let Some(fault) = link_fault(link, is_chapter, pages) {
                faults.push(format!("{name}:{}: `{}` {fault}", link.line, link.target.display()));
            }
        }
        let has_doctests = path.starts_with("crates") || doctests.contains(&format!("\"{name}\""));
        for block in page.blocks() {
            if let Some(fault) = block_fault(&block.language, has_doctests) {
                faults.push(format!("{name}:{}: {fault}", block.line));
            }
        }
    }
    faults
}

fn link_fault(link: &Link, is_from_chapter: bool, pages: &Pages) -> Option<String> {
    let (file, page) = (shell::root().join(&link.target), pages.get(&link.target));
    if page.is_none() && !file.exists() {
        return Some("does not exist".into());
    }
    if is_from_chapter && !link.target.starts_with(BOOK) && (file.is_dir() || is_markdown(&file)) {
        return Some("cannot be reached from the book: link to a chapter or a source file".into());
    }
    let anchor = link.anchor.as_ref()?;
    let is_there = page.is_some_and(|page| page.has_anchor(anchor));
    (!is_there).then(|| format!("has no heading `#{anchor}`"))
}

fn block_fault(language: &str, has_doctests: bool) -> Option<String> {
    if language.starts_with("rust") && language.split(',').all(|mark| RUST_MARKS.contains(&mark)) {
        return (!has_doctests)
            .then(|| format!("nothing tests this Rust: list the page in {DOCTESTS}"));
    }
    let expected =
        || format!("expected a block of {RUST_MARKS:?} or {LANGUAGES:?}, got `{language}`");
    (!LANGUAGES.contains(&language)).then(expected)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

#[test]
fn each_kind_of_fault_is_found() {
    let text = "\
# The `first` page
[fine](#the-first-page) [fine](../examples/actors.rs) [fine](https://example.org/a.md)
[gone](gone.md)
[renamed](a.md#second)
[outside](../README.md)
```rust,ignore
```
```rust
```
";
    let pages = [(CONTENTS, "[A](a.md)"), ("docs/a.md", text), ("docs/b.md", "```rust\n```")];
    let pages = pages.map(|(path, text)| (path.into(), Page::parse(Path::new(path), text)));
    let faults = faults(&pages.into(), "\"docs/b.md\"");
    let places: Vec<_> =
        faults.iter().filter_map(|fault| Some(fault.split_once(": ")?.0)).collect();
    let lines = [3, 4, 5, 6, 8].map(|line| format!("docs/a.md:{line}"));
    assert_eq!(places[..5], lines);
    assert_eq!(places[5..], ["docs/b.md"]);
}
