//! Gets an access token with OAuth's client credentials.

use std::time::Duration;

use oarlock_core::{api::OAuth2Auth, model::HttpFailure};
use oauth2::{
    AuthType, ClientId, ClientSecret, RequestTokenError, Scope, TokenResponse, TokenUrl,
    basic::{BasicClient, BasicErrorResponseType},
};

use crate::client::{failure_of, read_body};

/// Returns the token, and for how long it is valid if the server says so.
pub async fn fetch_token(
    http: &reqwest::Client,
    auth: &OAuth2Auth,
    (id, secret): (&str, &str),
) -> Result<(String, Option<Duration>), HttpFailure> {
    let failed = |cause: &str| format!("no token can be had from {}: {cause}", auth.token_url);
    let url = TokenUrl::new(auth.token_url.clone());
    let url = url.map_err(|error| HttpFailure::permanent(failed(&error.to_string())))?;
    let send = |request| send(http.clone(), request);
    let mut refusal = BasicErrorResponseType::InvalidClient;
    // Every server must take the credentials in a header, and some take them only in the body.
    for auth_type in [AuthType::BasicAuth, AuthType::RequestBody] {
        let client = BasicClient::new(ClientId::new(id.into()))
            .set_client_secret(ClientSecret::new(secret.into()))
            .set_token_uri(url.clone())
            .set_auth_type(auth_type);
        let scopes = auth.scopes.iter().cloned().map(Scope::new);
        let mut request = client.exchange_client_credentials().add_scopes(scopes);
        for (name, value) in &auth.parameters {
            request = request.add_extra_param(name, value);
        }
        // No message quotes the reply, which may hold a token or repeat the secret.
        match request.request_async(&send).await {
            Ok(token) => return Ok((token.access_token().secret().clone(), token.expires_in())),
            Err(RequestTokenError::ServerResponse(error)) => refusal = error.error().clone(),
            Err(RequestTokenError::Request(failure)) => {
                return Err(HttpFailure::passing(failed(&failure.cause)));
            }
            Err(_) => return Err(HttpFailure::passing(failed("its reply is not a token"))),
        }
    }
    let code = match &refusal {
        BasicErrorResponseType::Extension(_) => "an error of its own",
        standard => standard.as_ref(),
    };
    Err(HttpFailure::permanent(failed(&format!(
        "the login is refused with {code}"
    ))))
}

async fn send(
    http: reqwest::Client,
    request: oauth2::HttpRequest,
) -> Result<oauth2::HttpResponse, HttpFailure> {
    let request = request.try_into().map_err(failure_of)?;
    let response = http.execute(request).await.map_err(failure_of)?;
    let mut reply = oauth2::HttpResponse::default();
    *reply.status_mut() = response.status();
    *reply.headers_mut() = response.headers().clone();
    *reply.body_mut() = read_body(response).await?;
    Ok(reply)
}
