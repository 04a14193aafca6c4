//! A network on disk: a folder with its manifest, and its weights as safetensors.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Card, Network};
use crate::error::{Error, Result, error};
use crate::neural::Matrix;
use crate::store::{self, Destination, Kind};

const WEIGHTS: &str = "weights.safetensors";

#[derive(Serialize, Deserialize)]
struct Manifest {
    #[serde(flatten)]
    card: Card,
    /// The CRC-32 of the weights' file and then of the rest of this.
    checksum: u32,
}

fn checksum(weights: &[u8], card: &Card) -> u32 {
    crc32fast::hash(&[weights, &serde_json::to_vec(card).unwrap_or_default()].concat())
}

fn name(member: usize, layer: usize) -> String {
    format!("member{member}.layer{layer}")
}

impl Network {
    fn tensors(&self) -> Result<Vec<u8>> {
        let layers = self.members.iter().enumerate().flat_map(|(member, layers)| {
            layers.iter().enumerate().map(move |(layer, own)| (name(member, layer), own))
        });
        store::to_tensors(layers.map(|(name, own)| (name, own.shape(), &own.values[..])))
    }

    pub(crate) fn checksum(&self) -> u32 {
        checksum(&self.tensors().unwrap_or_default(), &self.card)
    }

    /// Writes it to a folder.
    pub fn save(&self, destination: Destination) -> Result<()> {
        destination.commit(Kind::Network, |folder| self.fill(folder))
    }

    fn fill(&self, folder: &Path) -> Result<Manifest> {
        let file = self.tensors()?;
        store::write_file(&folder.join(WEIGHTS), |out| out.write_all(&file))?;
        Ok(Manifest { checksum: checksum(&file, &self.card), card: self.card.clone() })
    }

    /// Writes it into a folder that is not yet in its place.
    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        store::write_manifest(Kind::Network, folder, &self.fill(folder)?)
    }

    /// Opens a saved network.
    pub fn open(folder: &Path) -> Result<Self> {
        let (Manifest { card, checksum: expected }, path) =
            (store::read_manifest(Kind::Network, folder)?, folder.join(WEIGHTS));
        let file = std::fs::read(&path).map_err(Error::file("read", &path))?;
        if checksum(&file, &card) != expected {
            return Err(error!(
                "the network in {} is damaged: its files do not match their checksum",
                folder.display()
            )
            .help("copy it or train it again"));
        }
        let member = |member: usize| {
            (0..)
                .map_while(|layer| store::tensor(&file, &name(member, layer)))
                .map(|(values, columns)| Matrix { values, columns })
                .collect()
        };
        Ok(Self { members: (0..card.members).map(member).collect(), card })
    }
}
