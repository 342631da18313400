//! Compiles a Protobuf schema from the registry, with its imports.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use base64::Engine;
use prost_reflect::MessageDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    UninterpretedOption,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::log::decode_error::PayloadError;

/// The parser recurses once for each level of braces.
pub const MAX_NESTING: usize = 64;
const ROOT: &str = "(the schema)";
/// Files that Confluent's serialisers import without registering them. Each starts with a line
/// `// file: NAME`.
const BUILT_IN: &str = include_str!("built_in.txt");

pub struct Schema {
    /// The file's messages, by their message indexes.
    messages: HashMap<Vec<usize>, MessageDescriptor>,
}

struct Files(HashMap<String, FileDescriptorProto>);

impl Schema {
    pub fn compile(schema: &str, imports: &[(&str, &str)]) -> anyhow::Result<Self> {
        let root = parse(ROOT, schema)?;
        let mut names = Vec::new();
        list_messages(root.package(), &root.message_type, &[], false, &mut names);
        // Confluent's Java client counts only the messages that the text spells out, and its Python
        // client the entry types of maps too. Where the two disagree, Java's count wins.
        if root.source_code_info.is_some() {
            list_messages(root.package(), &root.message_type, &[], true, &mut names);
        }

        let mut files = HashMap::from([(ROOT.to_owned(), root)]);
        for (name, text) in imports {
            files.insert((*name).to_owned(), parse(name, text)?);
        }
        let mut resolver = ChainFileResolver::new();
        resolver.add(GoogleFileResolver::new());
        resolver.add(Files(files));
        let pool =
            protox::Compiler::with_file_resolver(resolver).open_file(ROOT)?.descriptor_pool();

        let mut messages = HashMap::new();
        for (indexes, name) in names {
            let message = pool.get_message_by_name(&name);
            messages.insert(indexes, message.with_context(|| format!("it lacks {name}"))?);
        }
        Ok(Self { messages })
    }

    pub fn message(&self, indexes: &[usize]) -> Result<&MessageDescriptor, PayloadError> {
        self.messages.get(indexes).ok_or(PayloadError::Mismatch)
    }
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.get(name) {
            return Ok(file.clone().into());
        }
        let mut built_in = BUILT_IN.split("// file: ").filter_map(|file| file.split_once('\n'));
        match built_in.find(|(built_in, _)| *built_in == name) {
            Some((_, text)) => File::from_source(name, &format!("syntax = \"proto3\";\n{text}")),
            None => Err(protox::Error::file_not_found(name)),
        }
    }
}

/// Confluent's Python and .NET serialisers register a descriptor in base64, which some registries
/// return as it is.
fn parse(name: &str, schema: &str) -> anyhow::Result<FileDescriptorProto> {
    let mut file = match base64::engine::general_purpose::STANDARD.decode(schema) {
        Ok(bytes) => {
            FileDescriptorProto { source_code_info: None, ..Message::decode(bytes.as_slice())? }
        }
        Err(_) => {
            ensure!(nesting(schema) <= MAX_NESTING, "{name} is nested over {MAX_NESTING} deep");
            File::from_source(name, schema)?.into()
        }
    };
    file.name = Some(name.to_owned());
    // Custom options do not change the JSON, and registries do not insist on their definitions.
    file.service.clear();
    file.options = None;
    drop_custom_options(&mut file.message_type, &mut file.enum_type, &mut file.extension);
    Ok(file)
}

fn nesting(text: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    for byte in text.bytes() {
        match byte {
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn drop_custom_options(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    fields: &mut [FieldDescriptorProto],
) {
    let is_standard =
        |option: &UninterpretedOption| option.name.iter().all(|part| !part.is_extension);
    for message in messages {
        if let Some(options) = &mut message.options {
            options.uninterpreted_option.retain(is_standard);
        }
        message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
        drop_custom_options(&mut message.nested_type, &mut message.enum_type, &mut message.field);
        drop_custom_options(&mut [], &mut [], &mut message.extension);
    }
    for choice in enums {
        if let Some(options) = &mut choice.options {
            options.uninterpreted_option.retain(is_standard);
        }
        choice.value.iter_mut().for_each(|value| value.options = None);
    }
    // The decoder reads packed and unpacked lists alike, so it needs no option of a field.
    fields.iter_mut().for_each(|field| field.options = None);
}

/// Adds the message indexes and the full name of each message, nested ones included.
fn list_messages(
    scope: &str,
    messages: &[DescriptorProto],
    parent: &[usize],
    skips_map_entries: bool,
    found: &mut Vec<(Vec<usize>, String)>,
) {
    // The parser sets this for `map<K, V>` only, not for an entry type that is spelled out.
    let is_implicit = |message: &DescriptorProto| {
        message.options.as_ref().is_some_and(|options| options.map_entry())
    };
    let counted = messages.iter().filter(|message| !(skips_map_entries && is_implicit(message)));
    for (index, message) in counted.enumerate() {
        let indexes = [parent, &[index]].concat();
        let name = format!("{scope}.{}", message.name()).trim_start_matches('.').to_owned();
        list_messages(&name, &message.nested_type, &indexes, skips_map_entries, found);
        found.push((indexes, name));
    }
}
