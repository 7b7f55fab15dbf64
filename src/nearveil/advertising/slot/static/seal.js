// Seals an event to the ledger's key. The format is that of nearveil/ads/reporting.py.
// `nearveil slot` fills in the runtime's folder and the HPKE info string.

const INFO = new TextEncoder().encode("HPKE_INFO");

let loaded;

export function cipherSuite() {
  return (loaded ??= import("../RUNTIME/hpke.js").then(
    (hpke) => new hpke.CipherSuite(hpke.KEM_DHKEM_X25519_HKDF_SHA256, hpke.KDF_HKDF_SHA256, hpke.AEAD_AES_128_GCM),
  ));
}

// Returns the report: the encapsulated key, and then the ciphertext.
export async function seal(publicKeyBytes, eventBytes) {
  const suite = await cipherSuite();
  const key = await suite.DeserializePublicKey(publicKeyBytes);
  const { encapsulatedSecret, ciphertext } = await suite.Seal(key, eventBytes, { info: INFO });
  return new Uint8Array([...encapsulatedSecret, ...ciphertext]);
}
