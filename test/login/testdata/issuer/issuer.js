// Runs oidc-provider, a certified OpenID Connect provider, for the tests.
// Usage: node issuer.js URL CERTIFICATE KEY
// In place of a form, the login_hint says who signs in. Each start makes a new signing key.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [url, certificate, key] = process.argv.slice(2);
const signingKey = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

const provider = new Provider(url, {
  clients: [{
    client_id: "edgevpn", application_type: "native", token_endpoint_auth_method: "none",
    redirect_uris: ["http://localhost:8976/callback"],
  }],
  jwks: { keys: [signingKey] },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  conformIdTokenClaims: false,
  extraParams: ["login_hint"],
  features: { devInteractions: { enabled: false } },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: id, email_verified: true, groups: id.startsWith("ops") ? ["Operations, Berlin"] : [] }),
  }),
});

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: params.login_hint, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId: params.login_hint }, consent: { grantId: await grant.save() } });
}

const answer = provider.callback();
createServer({ cert: readFileSync(certificate), key: readFileSync(key) }, (request, response) =>
  request.url.startsWith("/interaction/") ? signIn(request, response) : answer(request, response),
).listen(443, () => console.log("ready"));
