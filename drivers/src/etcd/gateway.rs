//! etcd's JSON gateway. Keys and values travel as base64, integers as strings, and fields that are
//! false or empty are left out.

use std::{
    io::{BufReader, ErrorKind, Read},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use ureq::{
    Body,
    http::Response,
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig},
};

use crate::{
    CallError, Endpoint,
    access::{Login, Pem, Tls},
    secrets::cut,
    stored_value,
};

/// After so long without a message, a stream is closed, so that its reader can end. It has to outlast
/// a partition, since a stream that is opened anew hides what the old one would have been sent.
const QUIET: Duration = Duration::from_secs(60);

pub struct Gateway {
    http: ureq::Agent,
    origin: String,
    api: &'static str,
    timeout: Duration,
    token: Option<String>,
}

impl Gateway {
    pub fn open(endpoint: &Endpoint, port: u16, login: &Login) -> Result<Self, CallError> {
        let mut settings =
            ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        if let Some(tls) = &login.tls {
            settings = settings.tls_config(tls_config(tls)?);
        }
        let origin = format!(
            "{}://{}",
            if login.tls.is_some() { "https" } else { "http" },
            endpoint.at(port)
        );
        let mut gateway = Self {
            http: settings.build().into(),
            origin,
            api: "v3",
            timeout: endpoint.timeout,
            token: None,
        };
        if let Some(password) = &login.password {
            let answer = gateway.post(
                "auth/authenticate",
                &json!({ "name": login.user_or("root"), "password": password }),
            );
            gateway.token =
                answer.map_err(CallError::before_the_write)?["token"].as_str().map(String::from);
        }
        Ok(gateway)
    }

    pub fn post(&mut self, method: &str, body: &Value) -> Result<Value, CallError> {
        let mut response = self.send(method, body, false)?;
        let text = response.body_mut().read_to_string().map_err(CallError::unknown)?;
        let mut reply: Value = serde_json::from_str(&text).unwrap_or_default();
        // A method that can stream wraps each answer.
        if reply["result"].is_object() {
            reply = reply["result"].take();
        }
        // Without this check, any other server's `{}` would read as "no value" or "no match".
        if response.status().is_success() && reply["header"].is_object() {
            return Ok(reply);
        }
        // Even "leader changed" and "request timed out" can come after the entry was replicated.
        let message = reply["message"].as_str().or(reply["error"].as_str()).unwrap_or(text.trim());
        Err(CallError::unknown(format!(
            "HTTP {}: {}",
            response.status().as_u16(),
            cut(message, 200)
        )))
    }

    /// The messages of an answer that goes on.
    pub fn stream(
        &mut self,
        method: &str,
        body: &Value,
    ) -> Result<impl Iterator<Item = serde_json::Result<Value>> + Send + use<>, CallError> {
        let reader: Box<dyn Read + Send> =
            Box::new(self.send(method, body, true)?.into_body().into_reader());
        Ok(serde_json::Deserializer::from_reader(BufReader::new(reader)).into_iter())
    }

    fn send(
        &mut self,
        method: &str,
        body: &Value,
        goes_on: bool,
    ) -> Result<Response<Body>, CallError> {
        let (request, timeout) = (
            self.http.post(format!("{}/{}/{method}", self.origin, self.api)).config(),
            Some(self.timeout),
        );
        let mut request = match goes_on {
            true => request
                .timeout_connect(timeout)
                .timeout_send_request(timeout)
                .timeout_send_body(timeout)
                .timeout_recv_response(timeout)
                .timeout_per_read(Some(QUIET)),
            false => request.timeout_global(timeout),
        }
        .build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", token);
        }
        let response = request.send(body.to_string()).map_err(|error| match error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                CallError::definite("connection refused")
            }
            error => CallError::unknown(error),
        })?;
        // etcd 3.3 has the gateway under another name. A 404 in JSON is the gateway's own answer.
        if response.status() == 404
            && response.body().mime_type() != Some("application/json")
            && self.api == "v3"
        {
            self.api = "v3beta";
            return self.send(method, body, goes_on);
        }
        Ok(response)
    }

    /// A token ends with its node's process, or after a while.
    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }
}

fn tls_config(Tls { ca, identity, .. }: &Tls) -> Result<TlsConfig, CallError> {
    let chain = |pem: &Pem| {
        Vec::from_iter(pem.certificates().iter().map(|it| Certificate::from_der(it).to_owned()))
    };
    let own = identity.as_ref().map(|pem| {
        PrivateKey::from_pem(pem.text.as_bytes())
            .map(|key| ClientCert::new_with_certs(&chain(pem), key))
    });
    let own = own.transpose().map_err(|error| CallError::driver_broke(error.to_string()))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&chain(ca)))
        .client_cert(own)
        .unversioned_rustls_crypto_provider(provider)
        .build())
}

pub fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub fn value_of(entry: &Value) -> Value {
    if entry.is_null() {
        return Value::Null;
    }
    let encoded = entry["value"].as_str().unwrap_or_default();
    stored_value(&BASE64_STANDARD.decode(encoded).unwrap_or_else(|_| encoded.into()))
}

/// Zero if it is left out.
pub fn number(field: &Value) -> u64 {
    field.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}
