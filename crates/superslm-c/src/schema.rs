//! Schemas, which make a reply parse.

use std::mem::MaybeUninit;

use superslm::Schema;

use crate::arguments::{SslmString, SslmStrings, handle, required, result};
use crate::backend::SslmModel;
use crate::status::{SslmStatus, free, guard};

/// The form that a reply must have. Making one blocks, so make it while the game loads.
pub struct SslmSchema(pub Schema);

/// Compiles a JSON Schema. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_json(
    model: Option<&SslmModel>,
    source: SslmString,
    schema: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let schema = result(schema, "schema")?;
        *schema = handle(SslmSchema(Schema::json(&required(model, "model")?.0, source.get("source")?)?));
        Ok(())
    })
}

/// Makes a schema of the texts that a regular expression matches. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_regex(
    model: Option<&SslmModel>,
    pattern: SslmString,
    schema: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let schema = result(schema, "schema")?;
        *schema = handle(SslmSchema(Schema::regex(&required(model, "model")?.0, pattern.get("pattern")?)?));
        Ok(())
    })
}

/// Makes a schema of which a reply is one of `choices`. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_choice(
    model: Option<&SslmModel>,
    choices: SslmStrings,
    schema: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let schema = result(schema, "schema")?;
        *schema = handle(SslmSchema(Schema::choice(&required(model, "model")?.0, choices.texts("choices")?)?));
        Ok(())
    })
}

/// Gives a schema that was converted into the model's file. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_named(
    model: Option<&SslmModel>,
    name: SslmString,
    schema: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let schema = result(schema, "schema")?;
        *schema = handle(SslmSchema(Schema::named(&required(model, "model")?.0, name.get("name")?)?));
        Ok(())
    })
}

/// Makes a copy in which the string at `field`, such as "item", is one of `choices`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_with_choices(
    schema: Option<&SslmSchema>,
    field: SslmString,
    choices: SslmStrings,
    narrowed: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let narrowed = result(narrowed, "narrowed")?;
        let (field, choices) = (field.get("field")?, choices.texts("choices")?);
        *narrowed = handle(SslmSchema(required(schema, "schema")?.0.with_choices(field, choices)?));
        Ok(())
    })
}

/// Makes a copy in which the number at `field` is from `least` to `most`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_with_range(
    schema: Option<&SslmSchema>,
    field: SslmString,
    least: i64,
    most: i64,
    narrowed: Option<&mut MaybeUninit<Option<Box<SslmSchema>>>>,
) -> SslmStatus {
    guard(|| {
        let narrowed = result(narrowed, "narrowed")?;
        *narrowed = handle(SslmSchema(required(schema, "schema")?.0.with_range(field.get("field")?, least..=most)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_schema_free(schema: Option<Box<SslmSchema>>) {
    free(schema);
}
