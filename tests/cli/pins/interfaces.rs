//! The flags of every command, and every message that the services `Jobs` and `Tokens` can reach.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

use super::assert_pinned;

#[test]
fn flags_match_pins() {
    let mut lines = Vec::new();
    list_flags("spotsne", &spotsne::cli::build_command(&spotsne::jobs::create_registry()), &mut lines);
    assert_pinned("flags", lines);
}

fn list_flags(path: &str, command: &clap::Command, lines: &mut Vec<String>) {
    lines.push(path.to_owned());
    lines.extend((1..=command.get_positionals().count()).map(|position| format!("{path} <argument {position}>")));
    for flag in command.get_arguments() {
        let long_names = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        let names = long_names.map(|name| format!("--{name}")).chain(flag.get_short().map(|name| format!("-{name}")));
        let has_value =
            flag.get_action().takes_values() && flag.get_num_args().is_none_or(|range| range.takes_values());
        lines.extend(names.map(|name| format!("{path} {name}{}", if has_value { " VALUE" } else { "" })));
    }
    for subcommand in command.get_subcommands() {
        list_flags(&format!("{path} {}", subcommand.get_name()), subcommand, lines);
    }
}

#[test]
fn public_grpc_messages_match_pins() {
    let files = FileDescriptorSet::decode(spotsne_proto::DESCRIPTORS).unwrap().file;
    let services =
        files.iter().flat_map(|file| &file.service).filter(|service| ["Jobs", "Tokens"].contains(&service.name()));
    let (mut lines, mut pending_types, mut visited_types) = (Vec::new(), Vec::new(), BTreeSet::new());
    for method in services.flat_map(|service| &service.method) {
        let (input, output) = (method.input_type(), method.output_type());
        let streams = (method.client_streaming(), method.server_streaming());
        lines.push(format!("rpc {}({input}) returns {output}, streams {streams:?}", method.name()));
        pending_types.extend([input, output]);
    }
    while let Some(type_name) = pending_types.pop() {
        let Some(name) = type_name.strip_prefix(".spotsne.v1.").filter(|name| visited_types.insert(*name)) else {
            continue;
        };
        for file in files.iter().filter(|file| file.package() == "spotsne.v1") {
            let (message, enumeration) = find_type(&file.message_type, &file.enum_type, name);
            let prefix = format!("{} {name}", file.name());
            for field in message.iter().flat_map(|message| &message.field) {
                let label = if field.proto3_optional() { "optional" } else { field.label().as_str_name() };
                let field_type = field.type_name.as_deref().unwrap_or(field.r#type().as_str_name());
                lines.push(format!("{prefix}.{} = {} {label} {field_type}", field.name(), field.number()));
                pending_types.push(field.type_name());
            }
            let values = enumeration.iter().flat_map(|enumeration| &enumeration.value);
            lines.extend(values.map(|value| format!("{prefix}.{} = {}", value.name(), value.number())));
        }
    }
    assert_pinned("grpc", lines);
}

/// Looks up a possibly nested name, such as `JobStatus.State`.
fn find_type<'a>(
    messages: &'a [DescriptorProto],
    enums: &'a [EnumDescriptorProto],
    name: &str,
) -> (Option<&'a DescriptorProto>, Option<&'a EnumDescriptorProto>) {
    let find_message = |name| messages.iter().find(|message| message.name() == name);
    match name.split_once('.') {
        Some((outer, inner)) => {
            find_message(outer).map_or((None, None), |outer| find_type(&outer.nested_type, &outer.enum_type, inner))
        }
        None => (find_message(name), enums.iter().find(|enumeration| enumeration.name() == name)),
    }
}
