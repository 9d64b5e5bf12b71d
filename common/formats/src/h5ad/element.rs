//! AnnData's elements: the nodes of a backend, addressed by their logical keys.

use std::rc::Rc;

use serde_json::Value;

use super::array::Array;
use super::backend::{Attributes, Backend, Node, StoredArray};
use super::hdf5::Hdf5Backend;
use super::{Result, reject};
use crate::table::TableInput;

const MAX_KEY_COUNT: u64 = 1 << 20;

pub struct Element {
    backend: Rc<dyn Backend>,
    /// The path in the backend, which differs from the logical path under indexed keys.
    pub path: String,
    attributes: Attributes,
    array: Option<Rc<dyn StoredArray>>,
}

impl Element {
    pub fn open_root(input: &TableInput) -> Result<Self> {
        let backend: Rc<dyn Backend> = match &input.store_files {
            Some(files) => cfg_select! {
                feature = "zarr" => Rc::new(super::zarr::ZarrBackend::new(files.clone(), input.source.name())),
                _ => return super::reject(crate::Feature::Zarr.create_error("the store").message),
            },
            None => Rc::new(Hdf5Backend::open(input.source.clone())?),
        };
        Ok(Self { backend, path: String::new(), attributes: Attributes::new(), array: None })
    }

    /// Opens a descendant by its logical path, such as `obsm/X_pca`.
    pub fn find(&self, path: &str) -> Result<Option<Self>> {
        if let Some((key, remainder)) = path.split_once('/')
            && self.array.is_none()
            && let Some(child) = self.open_child(key)?
        {
            return child.find(remainder);
        }
        self.open_child(path)
    }

    pub fn open_child(&self, key: &str) -> Result<Option<Self>> {
        if let Some(records) = &self.array {
            let field = records.open_fields().unwrap_or_default().into_iter().find(|(name, _)| name == key);
            return Ok(field.map(|(_, array)| self.create_child(key, Attributes::new(), Some(array))));
        }
        let Some((prefix, keys)) = self.read_indexed_keys()? else { return self.open_stored_child(key) };
        let index = keys.iter().position(|name| name == key);
        index.map_or(Ok(None), |index| self.open_stored_child(&format!("{prefix}_{index}")))
    }

    /// Opens a child by its name in the backend. anndata writes `None` as an element of type `null`.
    pub fn open_stored_child(&self, name: &str) -> Result<Option<Self>> {
        if ["", ".", ".."].contains(&name) {
            return Ok(None);
        }
        let child = self.backend.open_node(&self.join_path(name))?;
        let child = child.map(|Node { attributes, array }| self.create_child(name, attributes, array));
        Ok(child.filter(|child| child.encoding_type() != "null"))
    }

    fn create_child(&self, name: &str, attributes: Attributes, array: Option<Rc<dyn StoredArray>>) -> Self {
        Self { backend: self.backend.clone(), path: self.join_path(name), attributes, array }
    }

    fn join_path(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}/{name}", self.path) }
    }

    pub fn list_keys(&self) -> Result<Vec<String>> {
        match (&self.array, self.read_indexed_keys()?) {
            (Some(records), _) => Ok(records.open_fields()?.into_iter().map(|(name, _)| name).collect()),
            (None, Some((_, keys))) => Ok(keys),
            (None, None) => self.backend.list_children(&self.path),
        }
    }

    /// With `compat="0.14"`, children are named `{prefix}_{index}` and their keys are a list. Returns both.
    pub fn read_indexed_keys(&self) -> Result<Option<(&'static str, Vec<String>)>> {
        let (prefix, attribute, array_name) = match (self.encoding_type(), self.get_text("encoding-version")) {
            ("dict", Some("0.2.0")) => ("item", "dict:keys", "keys"),
            ("dataframe", Some("0.3.0")) => ("column", "df:columns", "columns"),
            _ => return Ok(None),
        };
        if self.attributes.contains_key(attribute) {
            return Ok(Some((prefix, self.get_texts(attribute))));
        }
        let keys = self.open_stored_vector(array_name)?;
        if keys.row_count > MAX_KEY_COUNT {
            return reject(format!("{} has {} keys; the limit is {MAX_KEY_COUNT}", self.path, keys.row_count));
        }
        Ok(Some((prefix, keys.read_strings(0..keys.row_count)?)))
    }

    pub fn is_array(&self) -> bool {
        self.array.is_some()
    }

    pub fn to_array(&self) -> Result<Array> {
        self.array.clone().map_or_else(|| reject(format!("{} is a group; expected an array", self.path)), Array::new)
    }

    /// Opens a one-dimensional child that the encoding requires.
    pub fn open_stored_vector(&self, name: &str) -> Result<Array> {
        match self.open_stored_child(name)?.map(|child| child.to_array()).transpose()? {
            Some(array) if array.column_count == 1 => Ok(array),
            _ => reject(format!("{} is missing or is not one-dimensional", self.join_path(name))),
        }
    }

    pub fn encoding_type(&self) -> &str {
        self.get_text("encoding-type").unwrap_or_default()
    }

    pub fn get_text(&self, attribute: &str) -> Option<&str> {
        self.get_items(attribute).first()?.as_str()
    }

    pub fn get_texts(&self, attribute: &str) -> Vec<String> {
        self.get_items(attribute).iter().filter_map(Value::as_str).map(String::from).collect()
    }

    pub fn get_integers(&self, attribute: &str) -> Vec<u64> {
        self.get_items(attribute).iter().filter_map(Value::as_u64).collect()
    }

    /// Treats a scalar attribute as a list of one item.
    fn get_items(&self, attribute: &str) -> &[Value] {
        match self.attributes.get(attribute) {
            Some(Value::Array(items)) => items,
            Some(item) => std::slice::from_ref(item),
            None => &[],
        }
    }
}
