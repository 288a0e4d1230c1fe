openapi: 3.1.0
info:
  title: EdgeVPN
  version: "1"
  summary: The local API of one node.
  description: |
    Served on the control socket, and with `--api` or `edgevpn api` on an address of your choice.
    Any route may answer 401 (bearer token missing), 403 (called from a web page or by a foreign host name,
    or a write on loopback from a user other than root and the daemon's),
    404 (no such route) or 413 (body over 1 MiB), each with a Problem.
    Fields in upper camel case are those of EdgeVPN 0.35.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:8080
security: [{}, {bearer: []}]

paths:
  /api/status:
    get:
      summary: The node, its peers, warnings and counters
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
  /api/peers:
    get:
      summary: The other members, and the path to each
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Peer"}}}}}
  /api/whois/{member}:
    parameters:
      - {name: member, in: path, required: true, description: "An overlay address, with or without a port, a name, or a peer ID or its start", schema: {type: string}}
    get:
      summary: The member, the person and the tags behind an address or a name
      responses:
        "200": {description: Who has it, content: {application/json: {schema: {$ref: "#/components/schemas/Identity"}}}}
        "404": {$ref: "#/components/responses/Problem", description: No member has it}
        "409": {$ref: "#/components/responses/Problem", description: It could mean several members}
  /api/claims:
    get:
      summary: What each member and device calls itself, and the labels and addresses that it holds
      responses:
        "200": {description: By peer ID, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Claims"}}}}}
  /api/ping/{peer}:
    parameters:
      - {name: peer, in: path, required: true, description: "A name, address or peer ID", schema: {type: string}}
    post:
      summary: Ping a member inside the tunnel
      responses:
        "200": {description: It answered, content: {application/json: {schema: {$ref: "#/components/schemas/Pong"}}}}
        "404": {$ref: "#/components/responses/Problem", description: No such live member}
        "409": {$ref: "#/components/responses/Problem", description: This node has no tunnel}
        "403": {$ref: "#/components/responses/Problem", description: The policy or one of the two nodes allows no tunnel}
        "504": {$ref: "#/components/responses/Problem", description: No answer within 5 s}
  /api/diagnose/{target}:
    parameters:
      - {name: target, in: path, required: true, description: "A host and a port, as in db:22 or [fd00::7]:53/udp", schema: {type: string}}
    post:
      summary: Try a port, and name the first thing in the way
      responses:
        "200": {description: The verdict, content: {application/json: {schema: {$ref: "#/components/schemas/Diagnosis"}}}}
        "400": {$ref: "#/components/responses/Problem", description: That is no host and port}
        "409": {$ref: "#/components/responses/Problem", description: "This node has no overlay address, is itself the host, or knows several by that name"}
  /api/netcheck:
    post:
      summary: Examine this node's connectivity
      responses:
        "200": {description: The findings, content: {application/json: {schema: {$ref: "#/components/schemas/Netcheck"}}}}

  /api/members:
    get:
      summary: The keys that a managed network has heard of
      responses:
        "200": {description: "Members, then keys that have ended, are held or are revoked", content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Member"}}}}}
        "409": {$ref: "#/components/responses/Problem", description: The network is open}
  /api/access:
    get:
      summary: Who may reach what, as this node enforces it
      parameters:
        - {name: from, in: query, description: Only the rules for this sender, schema: {$ref: "#/components/schemas/PeerID"}}
        - {name: to, in: query, description: Only the rules for this destination, schema: {$ref: "#/components/schemas/PeerID"}}
      responses:
        "200": {description: The rules in force, content: {application/json: {schema: {$ref: "#/components/schemas/Access"}}}}
  /api/entrances:
    get:
      summary: Addresses at which a newcomer is likely to find a member
      responses:
        "200": {description: Multiaddresses with their peer IDs, content: {application/json: {schema: {type: array, items: {type: string}}}}}
  /api/roster:
    get:
      summary: All the signed statements of a managed network, and this node's judgement of them
      x-control-only: true
      responses:
        "200": {description: What the admin commands start from, content: {application/json: {schema: {type: object}}}}
        "409": {$ref: "#/components/responses/Problem", description: The network is open}
    post:
      summary: Put an admin's signed statement into effect
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {type: object}}}}
      responses:
        "200": {description: It is stored on this node, content: {application/json: {schema: {type: object}}}}
        "409": {$ref: "#/components/responses/Problem", description: It does not count}
  /api/login:
    post:
      summary: Ask for a membership with an ID token that is bound to this node's key
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {type: string}}}}
      responses:
        "200": {description: The node shows it to the members, content: {application/json: {schema: {type: object}}}}
        "409": {$ref: "#/components/responses/Problem", description: It does not count}
  /api/settings:
    get:
      summary: The settings, where each comes from, and whether the node is up
      x-control-only: true
      responses:
        "200": {description: The settings, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        "409": {$ref: "#/components/responses/Problem", description: A program or a command runs this node}
    patch:
      summary: Change settings at once, and keep them
      x-control-only: true
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                set: {type: object, additionalProperties: {type: string}, description: "Values by their flags' names; a list is comma-separated"}
                reset: {type: array, items: {type: string}, description: Settings to take back}
      responses:
        "200": {description: The change is in effect and stored, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        "409": {$ref: "#/components/responses/Problem", description: Nothing has changed}
  /api/up:
    post:
      summary: Begin to connect a node that is down
      x-control-only: true
      responses:
        "200": {description: That is stored, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        "409": {$ref: "#/components/responses/Problem", description: Nothing has changed}
  /api/down:
    post:
      summary: Begin to disconnect, and stay so. A node that is down answers 503 to all but /healthz, /api/settings, /api/up and this.
      x-control-only: true
      responses:
        "200": {description: That is stored, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        "409": {$ref: "#/components/responses/Problem", description: Nothing has changed}
  /api/peergate:
    get:
      summary: Whether links are kept to the trust zone
      responses:
        "200": {description: The gate's state, content: {application/json: {schema: {type: boolean}}}}
        "404": {$ref: "#/components/responses/Problem", description: The node runs without --peerguard}
  /api/peergate/{state}:
    parameters:
      - {name: state, in: path, required: true, description: "enable or disable; another word changes nothing", schema: {type: string}}
    put:
      summary: Turn the gate on or off, until the next start
      responses:
        "200": {description: The gate's state, content: {application/json: {schema: {type: boolean}}}}
        "404": {$ref: "#/components/responses/Problem", description: The node runs without --peerguard}

  /api/entries:
    get:
      summary: Entries with their owners
      parameters:
        - {$ref: "#/components/parameters/Buckets"}
        - {name: contains, in: query, description: "Only keys with this text, in any letter case", schema: {type: string}}
        - {name: limit, in: query, description: At most this many, schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: By bucket and key, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Entry"}}}}}
        "400": {$ref: "#/components/responses/Problem", description: The limit is no number}
  /api/entries/page:
    get:
      summary: A page of 100 entries, with their total and each bucket's matches
      parameters:
        - {name: bucket, in: query, description: Only this bucket's entries, schema: {type: string}}
        - {name: contains, in: query, description: "Only keys with this text, in any letter case", schema: {type: string}}
        - {name: order, in: query, description: "By bucket and key, or by the writers' clocks", schema: {enum: [key, newest], default: key}}
        - {name: page, in: query, description: A number past the end gives the last page, schema: {type: integer, minimum: 1, default: 1}}
      responses:
        "200": {description: The page, content: {application/json: {schema: {$ref: "#/components/schemas/EntryPage"}}}}
        "400": {$ref: "#/components/responses/Problem", description: The page or the order is not valid}
  /api/buckets:
    get:
      summary: The buckets that hold an entry
      responses:
        "200": {description: Their names, content: {application/json: {schema: {$ref: "#/components/schemas/Strings"}}}}
  /api/refusals:
    get:
      summary: The last 256 entries that broke a rule
      responses:
        "200": {description: Oldest first, content: {application/json: {schema: {$ref: "#/components/schemas/Refusals"}}}}
  /api/changes:
    get:
      summary: A stream of changes to the ledger
      description: Every change after the answer's header is sent. The stream ends if the client falls behind.
      parameters: [{$ref: "#/components/parameters/Buckets"}]
      responses:
        "200": {description: An Entry on each line, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Entry"}}}}
  /api/blockchain:
    get:
      summary: The whole ledger as one block, tombstones included
      responses:
        "200": {description: The block, content: {application/json: {schema: {$ref: "#/components/schemas/Block"}}}}
  /api/ledger:
    get:
      summary: Every value, by bucket and key
      responses:
        "200": {description: The values, content: {application/json: {schema: {type: object, additionalProperties: {$ref: "#/components/schemas/Bucket"}}}}}
  /api/ledger/{bucket}:
    parameters: [{$ref: "#/components/parameters/Bucket"}]
    get:
      summary: A bucket's values
      responses:
        "200": {description: Null if it has none, content: {application/json: {schema: {$ref: "#/components/schemas/Bucket"}}}}
    delete:
      summary: Delete a bucket's entries
      responses: &write
        "200": {description: The write is on this node's disk, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "400": {$ref: "#/components/responses/Problem", description: The request is malformed}
        "409": {$ref: "#/components/responses/Problem", description: "The ledger refused: another owner, a bad key or value, or a limit"}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/ledger/{bucket}/{key}:
    parameters: &key [{$ref: "#/components/parameters/Bucket"}, {$ref: "#/components/parameters/Key"}]
    get:
      summary: One value
      responses:
        "200": {description: Empty if there is none, content: {application/json: {schema: {$ref: "#/components/schemas/Value"}}}}
    put:
      summary: Store the body
      requestBody: {required: true, content: {application/json: {schema: {}}}}
      responses: *write
    delete:
      summary: Delete one entry
      responses: *write
  /api/ledger/{bucket}/{key}/{value}:
    parameters:
      - {$ref: "#/components/parameters/Bucket"}
      - {$ref: "#/components/parameters/Key"}
      - {name: value, in: path, required: true, description: The rest of the path, schema: {type: string}, example: "hello"}
    put:
      summary: Store a string
      responses: *write
  /api/release/{bucket}/{key}:
    parameters: *key
    post:
      summary: Give up this node's claim on a key
      responses: *write
  /api/why/{bucket}/{key}:
    parameters: *key
    get:
      summary: A key's owner, version, liveness and recent refusals
      responses:
        "200": {description: The explanation, content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}}
  /api/why:
    get:
      summary: The same, for clients that cannot put the keys "." and ".." in a path
      parameters:
        - {name: bucket, in: query, required: true, schema: {type: string}}
        - {name: key, in: query, required: true, schema: {type: string}}
      responses:
        "200": {description: The explanation, content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}}
        "400": {$ref: "#/components/responses/Problem", description: A parameter is missing}
  /api/verify:
    post:
      summary: Check every stored signature
      responses:
        "200": {description: The result, content: {application/json: {schema: {$ref: "#/components/schemas/Verification"}}}}

  /api/summary:
    get:
      summary: Counts of entries and peers
      responses:
        "200": {description: The counts, content: {application/json: {schema: {$ref: "#/components/schemas/Summary"}}}}
  /api/machines:
    get:
      summary: Overlay addresses and their owners
      responses:
        "200": {description: The list, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Machine"}}}}}
  /api/nodes:
    get:
      summary: Live members
      responses: &presence
        "200": {description: The list, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Presence"}}}}}
  /api/peerstore:
    get:
      summary: Every peer that libp2p knows, members or not
      responses: *presence
  /api/users:
    get:
      summary: Live members that use services, files or exits
      responses:
        "200": {description: The list, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/User"}}}}}
  /api/services:
    get:
      summary: Forwarded ports of live members
      responses:
        "200": {description: The list, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Service"}}}}}
  /api/files:
    get:
      summary: Files that live members offer
      responses:
        "200": {description: The list, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/File"}}}}}

  /api/metrics:
    get:
      summary: All traffic
      responses: &traffic
        "200": {description: The traffic, content: {application/json: {schema: {$ref: "#/components/schemas/Traffic"}}}}
  /api/metrics/peer:
    get:
      summary: Traffic by peer ID
      responses: &trafficMap
        "200": {description: The traffic, content: {application/json: {schema: {type: object, additionalProperties: {$ref: "#/components/schemas/Traffic"}}}}}
  /api/metrics/peer/{id}:
    parameters: [{name: id, in: path, required: true, schema: {$ref: "#/components/schemas/PeerID"}}]
    get:
      summary: Traffic with one peer
      responses:
        <<: *traffic
        "400": {$ref: "#/components/responses/Problem", description: Not a peer ID}
  /api/metrics/protocol:
    get:
      summary: Traffic by protocol; the tunnel's is under /edgevpn/0.1
      responses: *trafficMap
  /api/metrics/protocol/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, example: /edgevpn/0.1}]
    get:
      summary: Traffic of one protocol
      responses: *traffic

  /api/mesh:
    get:
      summary: Lend the node's services, files and exits to another edgevpn process
      description: On the control socket only. What follows the upgrade is private to one version of edgevpn.
      x-control-only: true
      responses:
        "101": {description: Switching protocols}
        "426": {$ref: "#/components/responses/Problem", description: Another version}
  /api/dns:
    get:
      summary: The names that live members publish
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/DNSName"}}}}}
    post:
      summary: Publish a name or wildcard, replacing all its records
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/DNSName"}}}}
      responses:
        "200": {description: Published, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "400": {$ref: "#/components/responses/Problem", description: A bad name or record}
        "409": {$ref: "#/components/responses/Problem", description: It is or overlaps another member's name}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/dns/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}, example: wiki.edgevpn.internal}
    delete:
      summary: Withdraw a name that this node published
      responses:
        "200": {description: Withdrawn, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "404": {$ref: "#/components/responses/Problem", description: Nobody publishes it}
        "409": {$ref: "#/components/responses/Problem", description: Another member does}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/ca:
    get:
      summary: The network's certificate authority, and this node's certificates
      responses:
        "200": {description: As they are now, content: {application/json: {schema: {$ref: "#/components/schemas/Certificates"}}}}
  /api/ca/root:
    post:
      summary: Have an admin's node make the root, if there is none
      responses:
        "200": {description: With the root, content: {application/json: {schema: {$ref: "#/components/schemas/Certificates"}}}}
        "409": {$ref: "#/components/responses/Problem", description: "The network is open, or no admin is on line"}
  /api/ca/rotate:
    post:
      summary: Replace the root
      x-control-only: true
      responses:
        "200": {description: With the new root, content: {application/json: {schema: {$ref: "#/components/schemas/Certificates"}}}}
        "409": {$ref: "#/components/responses/Problem", description: This node is no admin}
  /api/ca/acme:
    post:
      summary: Keep a certificate for a name in a real domain
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewACMEName"}}}}
      responses:
        "200": {description: "The name, whose order has begun, or the terms to agree to first", content: {application/json: {schema: {$ref: "#/components/schemas/ACMEAnswer"}}}}
        "409": {$ref: "#/components/responses/Problem", description: "The name is in no zone that this node may write, or the directory cannot be read"}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/ca/acme/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}, example: wiki.example.com}
    delete:
      summary: Stop renewing a certificate, and destroy its key
      x-control-only: true
      responses:
        "200": {description: Removed, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "404": {$ref: "#/components/responses/Problem", description: This node keeps none for that name}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/sites:
    get:
      summary: The web services that this node serves over HTTPS
      x-control-only: true
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Site"}}}}}
    post:
      summary: Serve a site from now on, in place of any of that name
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Site"}}}}
      responses:
        "200": {description: It is being served, content: {application/json: {schema: {$ref: "#/components/schemas/Site"}}}}
        "400": {$ref: "#/components/responses/Problem", description: A bad name or target}
        "409": {$ref: "#/components/responses/Problem", description: "This node cannot have the name, a certificate or the port"}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
    delete:
      summary: Stop serving a site, and end its connections
      x-control-only: true
      parameters:
        - {name: name, in: query, description: "Its name or URL; without it, the site under the node's own name", schema: {type: string}}
      responses:
        "200": {description: Removed, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "404": {$ref: "#/components/responses/Problem", description: This node has no such site}
        "409": {$ref: "#/components/responses/Problem", description: This node has no tunnel}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/forwards:
    get:
      summary: The forwarded ports that this node keeps
      x-control-only: true
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Forward"}}}}}
    post:
      summary: Keep one end of a forwarded port
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Forward"}}}}
      responses:
        "200": {description: It is kept, content: {application/json: {schema: {$ref: "#/components/schemas/Forward"}}}}
        "400": {$ref: "#/components/responses/Problem", description: "A bad kind, name or address"}
        "409": {$ref: "#/components/responses/Problem", description: "The name or address is in use, or this node is no daemon"}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/forwards/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}, example: ssh}
    delete:
      summary: End a kept forward and its connections
      x-control-only: true
      parameters:
        - {name: address, in: query, description: Needed if several have the name, schema: {type: string}}
      responses:
        "200": {description: Removed, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "400": {$ref: "#/components/responses/Problem", description: "The address is bad, or is needed"}
        "404": {$ref: "#/components/responses/Problem", description: This node keeps no such forward}
        "409": {$ref: "#/components/responses/Problem", description: This node is no daemon}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/devices:
    get:
      summary: The network's WireGuard devices
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Device"}}}}}
    post:
      summary: Make this node the gateway of a WireGuard device
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewDevice"}}}}
      responses:
        "200": {description: What to tell the device, content: {application/json: {schema: {$ref: "#/components/schemas/DeviceConfig"}}}}
        "400": {$ref: "#/components/responses/Problem", description: "A bad name, key or endpoint"}
        "409": {$ref: "#/components/responses/Problem", description: "The name is taken, or this node cannot be its gateway"}
        "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/devices/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}, example: phone}
    delete:
      summary: Take one of this node's devices off the network
      x-control-only: true
      responses:
        "200": {description: Removed, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        "404": {$ref: "#/components/responses/Problem", description: This node has no such device}
        "409": {$ref: "#/components/responses/Problem", description: This node has no tunnel}
        "507": {$ref: "#/components/responses/Problem", description: "The disk refused, so it is out only until a restart"}
  /api/directory:
    get:
      summary: The live members' host names and published names
      responses:
        "200": {description: The directory, content: {application/json: {schema: {$ref: "#/components/schemas/Directory"}}}}
  /api/directory/changes:
    get:
      summary: The directory, now and after each change
      responses:
        "200": {description: A Directory on each line, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Directory"}}}}
  /api/zones:
    get:
      summary: The network's DNS zones
      responses:
        "200": {description: By name, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Zone"}}}}}
    post:
      summary: Create a zone that this node owns
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewZone"}}}}
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: &zoneProblems
          "400": {$ref: "#/components/responses/Problem", description: "A bad name, record, key or file"}
          "403": {$ref: "#/components/responses/Problem", description: "This node is not the owner or a writer, or the policy forbids it"}
          "404": {$ref: "#/components/responses/Problem", description: "No such zone, record, key or member"}
          "409": {$ref: "#/components/responses/Problem", description: "The name is taken, or the ledger is full"}
          "413": {$ref: "#/components/responses/Problem", description: "The body is too large"}
          "507": {$ref: "#/components/responses/Problem", description: The disk refused}
  /api/zones/{zone}:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    get:
      summary: One zone
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        "400": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
    delete:
      summary: Delete a zone with its records and keys
      responses:
        "200": {description: Deleted, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/file:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    get:
      summary: Export a zone
      responses:
        "200": {description: A zone file, content: {text/dns: {}}}
        "400": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
    post:
      summary: Import a zone file of up to 64 MiB, and create the zone if there is none
      requestBody: {required: true, content: {text/dns: {}}}
      responses:
        "200": {description: Imported, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneImport"}}}}
        <<: *zoneProblems
    put:
      summary: The same, and delete the record sets that the file lacks
      requestBody: {required: true, content: {text/dns: {}}}
      responses:
        "200": {description: Imported, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneImport"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/records:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    get:
      summary: List records
      parameters:
        - {name: name, in: query, description: "Relative, whole or @", schema: {type: string}}
        - {name: type, in: query, schema: {type: string}}
      responses:
        "200": {description: In canonical order, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/ZoneRecord"}}}}}
        "400": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
    post:
      summary: Add records to their set
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneSelection"}}}}
      responses:
        "200": {description: The whole set, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/ZoneRecord"}}}}}
        <<: *zoneProblems
    put:
      summary: Replace a record set
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneSelection"}}}}
      responses:
        "200": {description: The whole set, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/ZoneRecord"}}}}}
        <<: *zoneProblems
    delete:
      summary: Delete a name's records; all, those of a type, or those given
      parameters:
        - {name: name, in: query, required: true, description: "Relative, whole or @", schema: {type: string}}
        - {name: type, in: query, schema: {type: string}}
        - {name: data, in: query, schema: {$ref: "#/components/schemas/Strings"}}
      responses:
        "200": {description: Deleted, content: {application/json: {schema: {$ref: "#/components/schemas/Accepted"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/writers/{member}:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
      - {name: member, in: path, required: true, description: A name or peer ID, schema: {type: string}}
    put:
      summary: Let a member change the records
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
    delete:
      summary: Remove a writer, and keep what it wrote
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/servers/{member}:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
      - {name: member, in: path, required: true, description: A name or peer ID, schema: {type: string}}
    put:
      summary: Encrypt the zone's keys to a member too
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
    delete:
      summary: Remove a server
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/keys:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    post:
      summary: Add a TSIG key
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneKey"}}}}
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/keys/{name}:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
      - {name: name, in: path, required: true, schema: {type: string}, example: acme}
    delete:
      summary: Destroy a TSIG key
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/dnssec:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    put:
      summary: Sign the zone, unless it is signed
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
    delete:
      summary: Destroy the signing key
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/handover:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    put:
      summary: Offer a zone of this node's to a member, or to this node to withdraw the offer
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneHandover"}}}}
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/accept:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    post:
      summary: Become the owner of a zone that is offered to this node
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/rollover:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    put:
      summary: Add a new signing key beside the old, unless there is one
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
    delete:
      summary: Destroy the old signing key
      parameters:
        - {name: force, in: query, schema: {type: boolean}, description: Do not wait for caches}
      responses:
        "200": {description: The zone, content: {application/json: {schema: {$ref: "#/components/schemas/Zone"}}}}
        <<: *zoneProblems
  /api/zones/{zone}/admin/handover:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    post:
      summary: Prepare an admin's handover of any zone
      x-control-only: true
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ZoneHandover"}}}}
      responses:
        "200": {description: The hash that an admin must endorse, content: {application/json: {schema: {type: string}}}}
        <<: *zoneProblems
  /api/zones/{zone}/admin/delete:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    post:
      summary: Prepare an admin's deletion of a zone
      x-control-only: true
      responses:
        "200": {description: The hash that an admin must endorse, content: {application/json: {schema: {type: string}}}}
        <<: *zoneProblems
  /api/zones/{zone}/admin/reserve:
    parameters:
      - {$ref: "#/components/parameters/Zone"}
    get:
      summary: The signing keys, as they are encrypted to the admins
      x-control-only: true
      responses:
        "200": {description: What a handover with a key that no node has starts from, content: {application/json: {schema: {type: object}}}}
        <<: *zoneProblems
  /api/zone-archives:
    post:
      summary: Publish what members that have lost their rights wrote in zones
      x-control-only: true
      responses:
        "200": {description: The hashes that an admin must endorse, content: {application/json: {schema: {type: object}}}}
        <<: *zoneProblems
  /healthz:
    get:
      summary: Whether the node works, or needs a restart
      security: []
      responses: &probe
        "200":
          description: It does
          content: {application/json: {schema: {type: object, properties: {status: {const: ok}}}}}
        "503": {$ref: "#/components/responses/Problem"}
  /readyz:
    get:
      summary: Whether the node works, has its address and can store its ledger
      security: []
      responses: *probe
  /metrics:
    get:
      summary: Metrics for Prometheus
      responses:
        "200": {description: Prometheus's text format, content: {text/plain: {}}}

  /:
    get:
      summary: Leads to the dashboard
      security: []
      responses: {"301": {description: To /app}}
  /app:
    get: &page
      summary: The dashboard
      security: []
      responses: {"200": {description: The page, content: {text/html: {}}}}
  /app/{view}:
    parameters: [{name: view, in: path, required: true, schema: {enum: [members, services, ledger]}}]
    get: *page
  /assets/{file}:
    parameters: [{name: file, in: path, required: true, schema: {type: string}}]
    get:
      summary: The dashboard's scripts and styles
      security: []
      responses: {"200": {description: The file}, "404": {$ref: "#/components/responses/Problem"}}
  /favicon.svg:
    get:
      summary: The dashboard's icon
      security: []
      responses: {"200": {description: The icon, content: {image/svg+xml: {}}}}
  /api/openapi.yaml:
    get:
      summary: This description
      responses:
        "200": {description: The file, content: {application/yaml: {}}}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "The secret given in --api-token, which any address but loopback needs"}
  parameters:
    Bucket: {name: bucket, in: path, required: true, schema: {type: string}, example: notes}
    Key: {name: key, in: path, required: true, schema: {type: string}, example: greeting}
    Zone: {name: zone, in: path, required: true, schema: {type: string}, example: corp.example}
    Buckets: {name: bucket, in: query, description: All of them if none is named, schema: {type: array, items: {type: string}}}
  responses:
    Problem:
      description: The cause, and the fix
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Settings:
      type: object
      required: [network, state, settings]
      properties:
        network: {type: string, description: "The network's ID"}
        state: {enum: [up, stopping, down, starting]}
        failure: {type: string, description: Why the node is down again after it was told to come up}
        settings:
          type: array
          items:
            type: object
            required: [name, value, source]
            properties:
              name: {type: string}
              value: {type: string, description: "As the flag takes it, or (hidden) for a secret"}
              source: {enum: [flag, set, file, environment, default]}
              default: {type: string, description: What an empty value stands for}
              note: {type: string, description: Why the value has no effect for now}
              needs_restart: {type: boolean}
              root_only: {type: boolean, description: An operator may not change it}
    Problem: {type: object, required: [message], properties: {message: {type: string}}}
    Accepted: {type: object, required: [State], properties: {State: {const: Announcing}}}
    PeerID: {type: string, examples: [12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA]}
    Strings: {type: array, items: {type: string}}
    Counts: {type: object, additionalProperties: {type: integer}}
    Path: {enum: [direct, relay, stream, idle, gateway]}
    Value: {type: string, description: The value's JSON text}
    Bucket: {type: [object, "null"], additionalProperties: {$ref: "#/components/schemas/Value"}}
    Zone:
      type: object
      required: [name, owner, writers, servers, serial, records, keys, conflicts]
      properties:
        name: {type: string}
        owner: {$ref: "#/components/schemas/PeerID"}
        writers: {$ref: "#/components/schemas/Strings", description: Peer IDs beside the owner's}
        servers: {$ref: "#/components/schemas/Strings", description: Peer IDs beside the owner's}
        serial: {type: integer}
        records: {type: integer}
        keys: {type: array, items: {$ref: "#/components/schemas/ZoneKey"}}
        ds: {type: string, description: A signed zone's DS record}
        dnskey: {type: string, description: A signed zone's DNSKEY record}
        rollover:
          type: object
          description: While the key of ds is being replaced
          required: [ds, dnskey, replace_after, finish_after]
          properties:
            ds: {type: string, description: The new key's DS record}
            dnskey: {type: string}
            replace_after: {type: string, format: date-time, description: When the parent can have that DS record in place of the old}
            finish_after: {type: string, format: date-time, description: When no cache has records that only the old key has signed}
        replace: {$ref: "#/components/schemas/Strings", description: TSIG keys that a former holder knows}
        frozen: {type: boolean, description: The owner is no member or has no grant for the zone}
        offered_to: {$ref: "#/components/schemas/PeerID", description: The member that has yet to take up a handover}
        inside: {type: string, description: The zone that answers for these names instead}
        conflicts:
          type: array
          maxItems: 100
          items:
            type: object
            required: [name, type, winner, loser, lost]
            properties:
              name: {type: string}
              type: {type: string}
              winner: {$ref: "#/components/schemas/PeerID"}
              loser: {$ref: "#/components/schemas/PeerID"}
              lost: {type: array, items: {$ref: "#/components/schemas/ZoneRecord"}, description: None for a deletion}
        left_behind:
          type: object
          description: Only after removing a writer or accepting a zone, if the owner could not take over all that it wrote
          required: [count, sets]
          properties:
            count: {type: integer}
            sets:
              type: array
              maxItems: 100
              items:
                type: object
                required: [name, type, reason]
                properties:
                  name: {type: string}
                  type: {type: string}
                  reason: {type: string}
    ZoneHandover:
      type: object
      required: [member]
      properties:
        member: {type: string, description: A name or a peer ID}
        reserve: {type: object, description: "For an admin: the signing keys, encrypted to this node"}
        new_key: {type: boolean, description: "For an admin: go ahead without the signing keys"}
    NewZone:
      type: object
      required: [name]
      properties:
        name: {type: string}
        writers: {$ref: "#/components/schemas/Strings", description: Names or peer IDs}
        servers: {$ref: "#/components/schemas/Strings", description: Names or peer IDs}
        name_servers: {$ref: "#/components/schemas/Strings", description: For the NS records; this node by default}
    ZoneKey:
      type: object
      required: [name, update, transfer]
      properties:
        name: {type: string}
        algorithm: {enum: [hmac-sha1, hmac-sha224, hmac-sha256, hmac-sha384, hmac-sha512], default: hmac-sha256}
        update: {type: boolean}
        transfer: {type: boolean}
        secret: {type: string, contentEncoding: base64, writeOnly: true, description: "16 to 128 bytes; needed in a request, and in no answer"}
    ZoneRecord:
      type: object
      required: [name, type, ttl, data]
      properties: {name: {type: string}, type: {type: string}, ttl: {type: integer}, data: {type: string}}
    ZoneSelection:
      type: object
      required: [name, type, data]
      properties:
        name: {type: string, description: "Relative, whole or @"}
        type: {type: string}
        data: {$ref: "#/components/schemas/Strings", description: "One for each record, as in a zone file"}
        ttl: {type: integer, description: "By default the set's own, or 300"}
    ZoneImport:
      type: object
      required: [created, records, changed, serial, notes]
      properties:
        created: {type: boolean}
        records: {type: integer, description: In the file}
        changed: {type: integer, description: Record sets}
        serial: {type: integer}
        notes: {$ref: "#/components/schemas/Strings"}
    Status:
      type: object
      required: [self, time, traffic, ownership, ledger, peers, warnings, counters]
      properties:
        self:
          type: object
          required: [id, name, addresses, listen, network, version]
          properties:
            id: {$ref: "#/components/schemas/PeerID"}
            name: {type: string}
            dns_name: {type: string, description: The name under which it resolves}
            addresses: {$ref: "#/components/schemas/Strings"}
            listen: {$ref: "#/components/schemas/Strings"}
            interface: {type: string}
            network: {type: string, description: "The network's ID, which is no secret"}
            version: {type: string}
        time: {type: string, format: date-time, description: By the node's clock}
        traffic:
          type: object
          description: All that has passed the tunnel since the node started
          required: [rx_bytes, tx_bytes]
          properties: {rx_bytes: {type: integer}, tx_bytes: {type: integer}}
        ownership: {enum: [enforce, observe, "off"]}
        ledger:
          type: object
          required: [root, entries]
          properties:
            root: {type: string, description: The Merkle root in hex; settled nodes show the same}
            entries: {type: integer}
            observed: {$ref: "#/components/schemas/Counts", description: "Writes that enforce would have refused, by author"}
        peers: {type: array, items: {$ref: "#/components/schemas/Peer"}}
        routes:
          type: object
          description: The live members' subnets and exits; absent if there are none and no exit is chosen
          properties:
            exit_node: {type: string, description: "The value of --exit-node, whether or not its exits are there"}
            exits:
              type: array
              items:
                type: object
                required: [id, state]
                properties:
                  id: {$ref: "#/components/schemas/PeerID"}
                  state: {enum: [offered, available, in-use, unreachable]}
                  why: {type: string, description: "Why it is in use or not, where --exit-node leaves a choice"}
            subnets:
              type: array
              items:
                type: object
                required: [subnet, routers, state]
                properties:
                  subnet: {type: string}
                  routers: {type: array, items: {$ref: "#/components/schemas/PeerID"}}
                  via: {$ref: "#/components/schemas/PeerID", description: The router that packets go to}
                  state: {enum: [offered, available, local, in-use, unreachable]}
                  real: {type: string, description: "The subnet at the router, if that offers it under another prefix"}
                  advice:
                    type: object
                    description: What the subnet may need in order to be usable
                    required: [message]
                    properties:
                      message: {type: string}
                      command: {type: string}
                      router: {$ref: "#/components/schemas/PeerID", description: The member on which to run the command}
        multicast:
          type: array
          description: The multicast and broadcast addresses, and who gets their packets; absent without --multicast
          items:
            type: object
            required: [address, members]
            properties:
              address: {type: string}
              members: {type: array, items: {$ref: "#/components/schemas/PeerID"}}
        rollout:
          type: object
          description: Absent once this node enforces, nobody is in the way and no peer runs EdgeVPN 0.35
          required: [safe_to_enforce, in_the_way, legacy_peers]
          properties:
            safe_to_enforce: {type: boolean}
            in_the_way:
              type: array
              items:
                type: object
                required: [id, name, reason]
                properties:
                  id: {$ref: "#/components/schemas/PeerID"}
                  name: {type: string}
                  reason: {type: string}
            legacy_peers:
              type: array
              items:
                type: object
                required: [id, name, connected]
                properties:
                  id: {$ref: "#/components/schemas/PeerID"}
                  name: {type: string}
                  connected: {type: boolean}
        warnings: {$ref: "#/components/schemas/Warnings"}
        counters: {$ref: "#/components/schemas/Counts"}
    MemberState:
      description: Silent is not heard for half of its lease, stopped has said so, and offline is past its lease
      enum: [live, silent, stopped, offline]
    Peer:
      type: object
      required: [id, name, addresses, live, state, connected, path, rx_bytes, tx_bytes]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string}
        dns_name: {type: string, description: "The name under which it resolves, which no other member has"}
        addresses: {$ref: "#/components/schemas/Strings"}
        live: {type: boolean, description: "Whether its lease runs, as it does for a while after a stop"}
        state: {$ref: "#/components/schemas/MemberState"}
        last_heard: {type: string, format: date-time, description: "By the node's clock; absent if not since the node started"}
        connected: {type: boolean, description: Whether there is a libp2p connection}
        path: {$ref: "#/components/schemas/Path"}
        endpoint: {type: string, description: Where datagrams are sent}
        via: {$ref: "#/components/schemas/PeerID", description: "The relay, or a WireGuard device's gateway"}
        latency_ms: {type: number}
        loss: {type: number, description: "The share of recent probes without a reply, from 0 to 1; absent unless the path counts as lossy"}
        handshake: {enum: [hybrid, classical], description: "Hybrid is X25519 with ML-KEM-768; absent without a session"}
        rx_bytes: {type: integer}
        tx_bytes: {type: integer}
    Pong:
      type: object
      required: [id, name, path]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string}
        path: {$ref: "#/components/schemas/Path"}
        endpoint: {type: string}
        via: {$ref: "#/components/schemas/PeerID"}
        via_name: {type: string}
        latency_ms: {type: number}
        loss: {type: number}
        why: {type: string, description: Why the path was chosen}
        note: {type: string, description: That the access rules refuse the system's ping}
        rule: {type: string, description: One that would allow it}
    Diagnosis:
      type: object
      required: [verdict, message]
      properties:
        verdict: {enum: [no-such-name, offline, no-route, no-path, denied, local-firewall, firewall-drops, firewall-rejects, not-listening, loopback-only, refused, no-answer, open]}
        message: {type: string}
        fix: {type: string}
        rule: {type: string, description: An item for the policy's rules that would allow the port}
        commands: {$ref: "#/components/schemas/Strings", description: That would open the firewall in the way}
        notes: {$ref: "#/components/schemas/Strings"}
        address: {type: string, description: The address and port that the verdict is about}
        pong: {$ref: "#/components/schemas/Pong", description: "From the member, or the router or gateway that leads to the address"}
        last_heard: {type: string, format: date-time}
    Records:
      type: object
      description: Zone-file data by record type, with a line for each record
      additionalProperties: {type: string}
      examples: [{A: 10.1.0.7}]
    DNSName:
      type: object
      required: [Regex, Records]
      properties:
        Regex: {type: string, description: "A name or a wildcard, or a regular expression that spells exactly one"}
        Records: {$ref: "#/components/schemas/Records"}
        PeerID: {$ref: "#/components/schemas/PeerID", description: The owner, readOnly: true}
    Device:
      type: object
      description: Only its gateway gives the fields that are not required, apart from dns_name
      required: [id, name, addresses, gateway, tags, live]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string}
        dns_name: {type: string}
        addresses: {$ref: "#/components/schemas/Strings"}
        gateway: {$ref: "#/components/schemas/PeerID"}
        tags: {$ref: "#/components/schemas/Strings"}
        live: {type: boolean, description: "On its gateway, that it has a session; elsewhere, that its gateway is live"}
        public_key: {type: string}
        exit: {$ref: "#/components/schemas/PeerID"}
        problem: {type: string, description: Why it is not on the network}
        endpoint: {type: string, description: Where it was last heard from}
        handshake: {type: string, format: date-time}
        rx_bytes: {type: integer}
        tx_bytes: {type: integer}
    Certificates:
      type: object
      required: [names, acme]
      properties:
        domain: {type: string, description: The one that is a managed network's alone}
        root:
          type: object
          required: [pem, strict_pem, fingerprint, maker, made]
          properties:
            pem: {type: string}
            strict_pem: {type: string, description: The form for programs that use OpenSSL}
            fingerprint: {type: string, description: SHA-256}
            maker: {$ref: "#/components/schemas/PeerID"}
            made: {type: string, format: date-time}
        names: {type: array, items: {type: string}, description: Those for which this node can make certificates}
        expires: {type: string, format: date-time}
        problem: {type: string, description: "Why it has none, or cannot renew them"}
        acme:
          type: array
          items:
            type: object
            required: [name, directory, ordering]
            properties:
              name: {type: string}
              directory: {type: string}
              expires: {type: string, format: date-time}
              ordering: {type: boolean, description: An order is due or under way}
              problem: {type: string, description: Why the last one failed}
    NewACMEName:
      type: object
      required: [name]
      properties:
        name: {type: string, description: A host name or a wildcard}
        directory: {type: string, description: "The default is the one that the name has, or Let's Encrypt's"}
        email: {type: string}
        agreed_terms: {type: string, description: The URL of the terms to which the user has agreed}
    ACMEAnswer:
      type: object
      properties:
        name: {type: string}
        terms: {type: string}
    Site:
      type: object
      required: [target]
      properties:
        name: {type: string, description: "A label, a whole name that has a public certificate, or empty for the node's own name"}
        target: {type: string, description: "PORT or HOST:PORT of a service that speaks plain HTTP"}
        port: {type: integer, description: "Where members connect. By default 443, or 8443 if that is taken"}
        url: {type: string, readOnly: true, description: Empty while the node cannot have the name}
        problem: {type: string, readOnly: true, description: Why members get no answer from the service}
        notes: {type: array, items: {type: string}, readOnly: true, description: For whoever has just added the site}
    Forward:
      type: object
      required: [kind, name, address]
      properties:
        kind: {type: string, enum: [offer, connect]}
        name: {type: string, description: The service's}
        address: {type: string, description: "The HOST:PORT that an offer dials, or that a connect listens on"}
        udp: {type: boolean}
        problem: {type: string, readOnly: true, description: Why it passes no clients on}
    NewDevice:
      type: object
      required: [name, public_key]
      properties:
        name: {type: string}
        public_key: {type: string, description: In base64}
        endpoint: {type: string, description: "HOST or HOST:PORT; the default is this node's public address"}
        exit: {type: boolean, description: "Use the exit that this node is or uses, or else the only one"}
        exit_node: {type: string, description: Use this exit}
    DeviceConfig:
      type: object
      required: [id, name, addresses, dns, domains, gateway_key, endpoint, allowed_ips, notes]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string}
        addresses: {$ref: "#/components/schemas/Strings"}
        dns: {type: string}
        domains: {$ref: "#/components/schemas/Strings"}
        gateway_key: {type: string}
        endpoint: {type: string}
        allowed_ips: {$ref: "#/components/schemas/Strings"}
        notes: {$ref: "#/components/schemas/Strings"}
    Directory:
      type: object
      required: [suffixes, subnets, hosts, names]
      properties:
        suffixes: {$ref: "#/components/schemas/Strings"}
        domain: {type: string, description: The suffix that is a managed network's alone}
        subnets: {$ref: "#/components/schemas/Strings"}
        hosts:
          type: array
          items:
            type: object
            required: [name, id, addresses]
            properties:
              name: {type: string, description: A label below each suffix}
              short_names: {type: array, items: {type: string}, description: "The names that an admin has confirmed for it, which are found without a domain"}
              guest: {type: boolean, description: Members' resolvers do not answer it}
              id: {$ref: "#/components/schemas/PeerID"}
              addresses: {$ref: "#/components/schemas/Strings"}
        names:
          type: array
          items:
            type: object
            required: [name, records]
            properties:
              name: {type: string}
              owner: {$ref: "#/components/schemas/PeerID"}
              records: {$ref: "#/components/schemas/Records"}
    Warnings:
      type: array
      items: {type: object, required: [code, message], properties: {code: {type: string}, message: {type: string}}}
    Netcheck:
      type: object
      required: [udp, port, nat, public, reachable, relays, clock_offset_ms, checks, warnings]
      properties:
        udp: {enum: [works, blocked, unknown]}
        port: {type: integer}
        nat: {enum: [none, ordinary, symmetric, unknown]}
        public: {$ref: "#/components/schemas/Strings", description: Where peers see the UDP port}
        mapping: {enum: [NAT-PMP, PCP, UPnP]}
        mapped: {type: string}
        reachable: {type: boolean}
        relays:
          type: array
          items:
            type: object
            required: [id, member]
            properties: {id: {$ref: "#/components/schemas/PeerID"}, name: {type: string}, member: {type: boolean}, latency_ms: {type: number}}
        clock_offset_ms: {type: [integer, "null"], description: How far the clock is ahead of the members'}
        checks:
          type: array
          items:
            type: object
            required: [topic, result, message]
            properties:
              topic: {enum: [firewall, dns, networks, versions]}
              result: {enum: [ok, note, problem, unknown]}
              message: {type: string}
              commands: {$ref: "#/components/schemas/Strings"}
        warnings: {$ref: "#/components/schemas/Warnings"}
    Entry:
      type: object
      required: [bucket, key, value, owner, version, updated_at, live]
      properties:
        <<: &record
          bucket: {type: string}
          key: {type: string}
          value: {$ref: "#/components/schemas/Value"}
          owner: {$ref: "#/components/schemas/PeerID", description: "In an open bucket, the last writer"}
          version: {type: integer, description: "64 bits, so more than a double holds"}
          updated_at: {type: string, format: date-time, description: By the writer's clock}
          deleted: {type: boolean}
        live: {type: boolean, description: Whether the owner is}
    EntryPage:
      type: object
      required: [entries, page, total, buckets]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        page: {type: integer}
        total: {type: integer, description: The entries on all pages}
        buckets:
          type: array
          description: Every bucket, whichever was asked for
          items: {type: object, required: [name, matches], properties: {name: {type: string}, matches: {type: integer}}}
    Explanation:
      type: object
      required: [bucket, key, owned, expiry, records, refusals]
      properties:
        bucket: {type: string}
        key: {type: string}
        owned: {type: boolean}
        expiry: {enum: [none, liveness, absolute]}
        records:
          type: array
          description: The entry that holds the key, and then any others that are kept
          items:
            type: object
            properties:
              <<: *record
              standing: {enum: [established, provisional, rival, lapsed, deleted]}
              life: {enum: [live, doubted, dead]}
              silent_seconds: {type: integer}
              lease_seconds: {type: integer}
        refusals: {$ref: "#/components/schemas/Refusals"}
    Refusals:
      type: array
      items:
        type: object
        properties:
          bucket: {type: string}
          key: {type: string}
          time: {type: string, format: date-time}
          reason: {type: string}
          detail: {type: string}
          author: {$ref: "#/components/schemas/PeerID", description: "As the entry has it, which a forger chooses"}
          from: {$ref: "#/components/schemas/PeerID", description: The neighbour that delivered it}
          accepted: {type: boolean, description: "Taken all the same, under observe"}
    Verification:
      type: object
      required: [checked, unsigned, bad]
      properties:
        checked: {type: integer}
        unsigned: {type: integer}
        bad: {type: array, items: {type: object, properties: *record}}
    Block:
      type: object
      required: [Index, Timestamp, Storage, Hash, PrevHash]
      properties:
        Index: {type: integer}
        Timestamp: {type: string}
        Hash: {type: string}
        PrevHash: {type: string}
        Storage:
          type: object
          additionalProperties:
            type: object
            additionalProperties: {oneOf: [{$ref: "#/components/schemas/Value"}, {$ref: "#/components/schemas/SignedData"}]}
    SignedData:
      type: object
      required: [Value, Owner, Version, UpdatedAt, Deleted, Sig]
      properties:
        Value: {$ref: "#/components/schemas/Value"}
        Owner: {$ref: "#/components/schemas/PeerID"}
        Version: {type: integer}
        UpdatedAt: {type: integer}
        Deleted: {type: boolean}
        Sig: {type: [string, "null"], contentEncoding: base64}
    Summary:
      type: object
      required: [Files, Machines, Users, Services, BlockChain, OnChainNodes, Peers, NodeID]
      properties:
        Files: {type: integer}
        Machines: {type: integer}
        Users: {type: integer}
        Services: {type: integer}
        BlockChain: {type: integer, description: The block index}
        OnChainNodes: {type: integer, description: Connected members}
        Peers: {type: integer, description: "Known peers, members or not"}
        NodeID: {$ref: "#/components/schemas/PeerID"}
    Machine:
      type: object
      required: [PeerID, Hostname, OS, Arch, Address, Version, Connected, OnChain, Online]
      properties:
        PeerID: {$ref: "#/components/schemas/PeerID"}
        Hostname: {type: string}
        OS: {type: string}
        Arch: {type: string}
        Address: {type: string}
        Version: {type: string}
        Withheld: {type: boolean, description: Its owner does not use the address itself}
        Device: {$ref: "#/components/schemas/PeerID", description: The owner's WireGuard device that has it}
        Connected: {type: boolean, description: There is a connection to it}
        OnChain: {type: boolean, description: "It is another member, and live"}
        Online: {type: boolean, description: It is live}
    Member:
      type: object
      required: [id, name, standing, admin, tags, since, live, addresses]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string}
        joined_as: {type: string, description: "Its name on joining, if that was another"}
        standing: {enum: [member, expired, replaced, held, revoked]}
        admin: {type: boolean}
        tags: {type: array, items: {type: string}}
        invite: {type: string, description: The ID of the invite that it used}
        since: {type: string, format: date-time}
        live: {type: boolean}
        state: {$ref: "#/components/schemas/MemberState"}
        addresses: {type: array, items: {type: string}}
        gateway: {$ref: "#/components/schemas/PeerID", description: Of a WireGuard device}
        user: {type: string, description: The person that it belongs to}
        until: {type: string, format: date-time, description: "When the membership ends, or ended"}
        ephemeral: {type: boolean}
    Claims:
      type: object
      required: [id]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        names: {type: array, items: {type: string}, description: The names that it gives itself}
        labels: {type: array, items: {type: string}, description: Its keys of the names bucket}
        unsettled: {type: array, items: {type: string}, description: Those of the labels that may yet turn out to be another's}
        addresses: {type: array, items: {type: string}}
    Access:
      type: object
      required: [members, unrestricted, rules, restricted_locally, local]
      properties:
        members:
          type: array
          description: All that the rules can be about. No rule is listed for another ID
          items: {type: object, required: [id, name], properties: {id: {$ref: "#/components/schemas/PeerID"}, name: {type: string}}}
        unrestricted: {type: boolean, description: "The network has no rules, so every member reaches every other"}
        rules: {type: array, items: {$ref: "#/components/schemas/AccessRule"}}
        restricted_locally: {type: boolean, description: What is sent to this node must pass one of its own rules too}
        local: {type: array, items: {$ref: "#/components/schemas/AccessRule"}}
    AccessRule:
      type: object
      required: [from, to, what]
      properties:
        line: {type: integer, description: In the policy}
        from: {$ref: "#/components/schemas/AccessSide"}
        to: {$ref: "#/components/schemas/AccessSide"}
        what: {type: array, items: {type: string}}
        expires: {type: string, format: date-time}
    AccessSide:
      type: object
      required: [words, count, members]
      properties:
        words: {type: array, items: {type: string}, description: "What it names apart from single members, such as a tag or a subnet"}
        count: {type: integer, description: Of the members that it stands for}
        members: {type: array, items: {$ref: "#/components/schemas/PeerID"}, description: The first 12 of them}
    Identity:
      type: object
      required: [id, name, tags, live]
      properties:
        id: {$ref: "#/components/schemas/PeerID"}
        name: {type: string, description: "Its label in DNS, which it may have chosen itself"}
        user: {type: string, description: "The email address of its person, in lower case"}
        tags: {type: array, items: {type: string}}
        live: {type: boolean}
        state: {$ref: "#/components/schemas/MemberState"}
        until: {type: string, format: date-time}
        ephemeral: {type: boolean}
    Presence:
      type: object
      required: [ID, Online]
      properties: {ID: {$ref: "#/components/schemas/PeerID"}, Online: {type: boolean}}
    User:
      type: object
      required: [PeerID, Timestamp]
      properties: {PeerID: {$ref: "#/components/schemas/PeerID"}, Timestamp: {type: string}}
    Service:
      type: object
      required: [PeerID, Name]
      properties: {PeerID: {$ref: "#/components/schemas/PeerID"}, Name: {type: string}, Network: {const: udp}}
    File:
      type: object
      required: [PeerID, Name]
      properties: {PeerID: {$ref: "#/components/schemas/PeerID"}, Name: {type: string}, Size: {type: integer}, SHA256: {type: string}}
    Traffic:
      type: object
      required: [TotalIn, TotalOut, RateIn, RateOut]
      properties:
        TotalIn: {type: integer, description: Bytes}
        TotalOut: {type: integer}
        RateIn: {type: number, description: Bytes per second}
        RateOut: {type: number}
