//! `cargo xtask api`: lists the public API in `api/`, so that a change to it shows in the diff.
//!
//! It reads the source, since rustdoc's JSON differs from one compiler to the next. That is enough
//! here: the lint `unreachable_pub` leaves `pub` only on what users can reach.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Fields, ImplItem, Item, Visibility};

use crate::shell::root;

const CRATES: [&str; 8] =
    ["batch", "compile-runner", "dreamer", "replay", "returns", "share", "stepwell", "streams"];

/// Writes each crate's listing, or with `check`, fails if one is stale.
pub(crate) fn rust(check: bool) -> Result<()> {
    for name in CRATES {
        let (source, mut items) = (root().join("crates").join(name).join("src"), Vec::new());
        collect(
            syn::parse_file(&fs::read_to_string(source.join("lib.rs"))?)?.items,
            &source,
            "",
            &mut items,
        )?;
        publish(&format!("api/{name}.txt"), &listing(items), check)?;
    }
    Ok(())
}

pub(crate) fn publish(file: &str, fresh: &str, check: bool) -> Result<()> {
    let (path, fresh) = (root().join(file), format!("{}\n", fresh.trim_end()));
    if !check {
        return Ok(fs::write(path, fresh)?);
    }
    let listed = fs::read_to_string(path)?;
    let [before, after] = [&listed, &fresh].map(|text| BTreeSet::from_iter(text.lines()));
    before.difference(&after).for_each(|line| eprintln!("- {line}"));
    after.difference(&before).for_each(|line| eprintln!("+ {line}"));
    ensure!(
        before == after,
        "the API differs from {file}: if you mean that, run `cargo xtask api`"
    );
    Ok(())
}

/// Appends the items of a module and of those under it, each with the public module that it is in.
fn collect(
    own: Vec<Item>,
    folder: &Path,
    path: &str,
    items: &mut Vec<(String, Item)>,
) -> Result<()> {
    for item in own {
        let Item::Mod(module) = item else {
            items.push((path.to_owned(), item));
            continue;
        };
        let name = module.ident.to_string();
        if has(&module.attrs, "test") || name == "sealed" {
            continue;
        }
        let mut inner = match module.content {
            Some((_, inner)) => inner,
            None => {
                let text = fs::read_to_string(folder.join(format!("{name}.rs")));
                syn::parse_file(
                    &text.or_else(|_| fs::read_to_string(folder.join(&name).join("mod.rs")))?,
                )?
                .items
            }
        };
        let is_hidden = has(&module.attrs, "hidden");
        let is_open = is_public(&module.vis) && !is_hidden;
        inner.retain(|item| match item {
            Item::Use(_) => is_open,
            Item::Macro(rules) => !has(&rules.attrs, "hidden"),
            _ => !is_hidden,
        });
        let path = if is_open { format!("{path}{name}::") } else { path.to_owned() };
        collect(inner, &folder.join(name), &path, items)?;
    }
    Ok(())
}

/// Whether one of the attributes has `word` in its brackets.
fn has(attributes: &[Attribute], word: &str) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.tokens.to_string().contains(word))
}

fn listing(items: Vec<(String, Item)>) -> String {
    let names = |public: bool| -> BTreeSet<String> {
        let declared = items.iter().filter_map(|(_, item)| declaration(item));
        declared.filter(|(_, vis)| is_public(vis) == public).map(|(name, _)| name).collect()
    };
    let mut private = &names(false) - &names(true);
    private.insert("sealed".into());
    let mut lines = BTreeSet::new();
    for (path, mut item) in items {
        Bare.visit_item_mut(&mut item);
        let mut list =
            |item| lines.insert(format!("{path} {}", show(item)).trim_start().to_owned());
        match item {
            Item::Impl(block) if block.trait_.is_none() => {
                for member in block.items.iter().filter(|member| is_public_member(member)) {
                    list(Item::Impl(syn::ItemImpl {
                        items: vec![member.clone()],
                        ..block.clone()
                    }));
                }
            }
            Item::Impl(mut block) => {
                block.items.retain(|member| matches!(member, ImplItem::Type(_)));
                let text = show(Item::Impl(block.clone()));
                if !text.split(|c: char| !c.is_alphanumeric()).any(|word| private.contains(word)) {
                    list(Item::Impl(block));
                }
            }
            Item::Macro(mut rules)
                if rules.attrs.iter().any(|own| own.path().is_ident("macro_export")) =>
            {
                rules.mac.tokens = Default::default();
                list(Item::Macro(rules));
            }
            item if declaration(&item).is_some_and(|(_, vis)| is_public(vis)) => _ = list(item),
            _ => {}
        }
    }
    Vec::from_iter(lines).join("\n")
}

fn declaration(item: &Item) -> Option<(String, &Visibility)> {
    Some(match item {
        Item::Struct(own) => (own.ident.to_string(), &own.vis),
        Item::Enum(own) => (own.ident.to_string(), &own.vis),
        Item::Trait(own) => (own.ident.to_string(), &own.vis),
        Item::Type(own) => (own.ident.to_string(), &own.vis),
        Item::Fn(own) => (String::from("fn "), &own.vis),
        Item::Const(own) => (String::from("const "), &own.vis),
        Item::Use(own) => (String::from("use "), &own.vis),
        _ => return None,
    })
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_public_member(member: &ImplItem) -> bool {
    match member {
        ImplItem::Fn(own) => is_public(&own.vis),
        ImplItem::Const(own) => is_public(&own.vis),
        _ => false,
    }
}

/// An item on one line.
fn show(item: Item) -> String {
    let text =
        prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items: vec![item] });
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    line.replace("( ", "(")
        .replace(", )", ")")
        .replace(", }", " }")
        .replace("(mut ", "(")
        .replace(", mut ", ", ")
}

/// Leaves out what no user's program can depend on: bodies, private fields, docs and lints.
struct Bare;

impl VisitMut for Bare {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        let kept = ["cfg", "deprecated", "derive", "macro_export", "non_exhaustive"];
        attributes.retain(|attribute| kept.iter().any(|name| attribute.path().is_ident(name)));
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.clear();
    }

    fn visit_item_struct_mut(&mut self, item: &mut syn::ItemStruct) {
        let fields = match &mut item.fields {
            Fields::Named(fields) => &mut fields.named,
            Fields::Unnamed(fields) => &mut fields.unnamed,
            Fields::Unit => &mut Default::default(),
        };
        *fields = fields.iter().filter(|field| is_public(&field.vis)).cloned().collect();
        visit_mut::visit_item_struct_mut(self, item);
    }
}

#[test]
fn only_what_users_can_reach_is_listed() -> Result<()> {
    let source = "
        /// Docs.
        #[derive(Clone)] pub struct Open { pub seen: u8, hidden: u8 }
        struct Closed;
        impl Open { pub fn get(&self) -> u8 { self.hidden } fn helper() {} }
        impl Default for Closed { fn default() -> Self { Closed } }
        pub mod inner { pub fn call(x: u8) { drop(x) } pub(crate) fn other() {} }
    ";
    let mut items = Vec::new();
    collect(syn::parse_file(source)?.items, Path::new(""), "", &mut items)?;
    let expected = "#[derive(Clone)] pub struct Open { pub seen: u8 }\n\
        impl Open { pub fn get(&self) -> u8 {} }\n\
        inner:: pub fn call(x: u8) {}";
    assert_eq!(listing(items), expected);
    Ok(())
}
