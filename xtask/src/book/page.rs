//! The links, headings and blocks of code of one Markdown page.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// A link or an image that stays inside the repository.
pub(super) struct Link {
    pub(super) line: usize,
    /// From the workspace's root.
    pub(super) target: PathBuf,
    pub(super) anchor: Option<String>,
}

pub(super) struct Block {
    pub(super) line: usize,
    /// What follows the opening fence, such as `rust,no_run`.
    pub(super) language: String,
}

#[derive(Default)]
pub(super) struct Page {
    links: Vec<Link>,
    anchors: Vec<String>,
    blocks: Vec<Block>,
}

impl Page {
    /// `path` is the page's own, from the workspace's root.
    pub(super) fn parse(path: &Path, text: &str) -> Self {
        let mut page = Self::default();
        let mut heading = None;
        for (event, span) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
            let line = || text[..span.start].matches('\n').count() + 1;
            match event {
                Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
                Event::Text(words) | Event::Code(words) => {
                    if let Some(heading) = &mut heading {
                        heading.push_str(&words);
                    }
                }
                Event::End(TagEnd::Heading(_)) => {
                    page.anchors.extend(heading.take().as_deref().map(anchor_of));
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !dest_url.contains("://") =>
                {
                    let (file, anchor) = match dest_url.split_once('#') {
                        Some((file, anchor)) => (file, Some(anchor.to_owned())),
                        None => (&*dest_url, None),
                    };
                    page.links.push(Link { line: line(), target: resolve(path, file), anchor });
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    page.blocks.push(Block { line: line(), language });
                }
                _ => {}
            }
        }
        page
    }

    pub(super) fn links(&self) -> &[Link] {
        &self.links
    }

    pub(super) fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub(super) fn has_anchor(&self, anchor: &str) -> bool {
        self.anchors.iter().any(|own| own == anchor)
    }
}

/// The anchor that both mdBook and GitHub give a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'));
    anchor
}

/// The file that `link` names on the page at `path`. An empty link is that page.
fn resolve(path: &Path, link: &str) -> PathBuf {
    let mut target = path.to_owned();
    if !link.is_empty() {
        target.pop();
    }
    for part in link.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || !target.pop() {
            target.push(part);
        }
    }
    target
}
