metadata description = 'The bridge, the queue service, workers and the page on Container Apps. See docs/guides/deploy-on-azure.md.'

import { entity } from 'bus.bicep'
import { serverSku, databaseUrl } from 'database.bicep'

@description('Starts the name of every resource: lower-case letters, digits and hyphens.')
@minLength(2)
@maxLength(20)
param name string = 'sbridge'

param location string = resourceGroup().location

@description('A container registry in this resource group.')
param registryName string

@description('The image in that registry, as repository:tag.')
param image string

@description('The file or module in the image that declares the jobs.')
param jobs string = 'bridge.demo.jobs'

@description('Environment variables for that module, by name. They are kept as secrets.')
@secure()
param jobSettings object = {}

@description('Further settings of the bridge, by name, such as BRIDGE_BODY_PATH. Values are strings, and not secret.')
param bridgeSettings object = {}

@description('Secret environment variables of the bridge, by name, such as those that the routes file uses.')
@secure()
param bridgeSecrets object = {}

@description('A Key Vault in this resource group that uses Azure roles, for the next two parameters.')
param keyVaultName string = ''

@description('Environment variables for the jobs, each with the name of its secret in that vault.')
param jobVaultNames object = {}

@description('Environment variables of the bridge, each with the name of its secret in that vault.')
param bridgeVaultNames object = {}

@description('The text of a routes file, as loadTextContent gives it. List its entities in `entities`.')
@secure()
param routes string = ''

@description('A namespace in this Azure subscription to use, whose entities exist already. Without it, one is created.')
param existingNamespace { name: string, resourceGroup: string }?

@description('The Service Bus queue that producers send to.')
param requestQueue string = 'requests'

@description('Whether that queue uses message sessions. Service Bus cannot change this later.')
param sessions bool = false

@description('What the bridge drains, in place of `requestQueue`. Without `routes`, give exactly one.')
@minLength(1)
param entities entity[] = [{ queue: requestQueue, sessions: sessions }]

@description('Where jobs publish: each queue or topic of the `destinations` in `routes`. A topic with a `subscription` gets that too.')
param destinations entity[] = []

@description('The topic for events. Empty turns events off.')
param responseTopic string = ''

@description('Its subscriptions, one for each listener.')
param responseSubscriptions string[] = ['all']

@description('Whether that topic drops a second copy of an event. Service Bus cannot change this later, so give false for a topic that was created without it.')
param responseDuplicateDetection bool = true

@description('Lets the bridge send to the entities that it drains, for `sbridge burst` and `sbridge send` in its container.')
param allowBurst bool = false

@description('The cap on scaling. A paused bridge still has a backlog, and so runs this many replicas.')
@minValue(1)
@maxValue(10)
param maxBridgeReplicas int = 3

@minValue(1)
param queueReplicas int = 2

@minValue(1)
param workerReplicas int = 1

@description('Submit calls a minute for each queue replica. Catch-up is on, so it allows for the 1,000 messages a second that a Standard namespace can deliver.')
@minValue(0)
param requestsPerMinute int = 60000

param databaseSku serverSku = { name: 'Standard_D2ds_v5', tier: 'GeneralPurpose' }

@description('Who hears of dead letters and backlog.')
param alertEmail string

@description('A backlog that stays above this many messages for 15 minutes raises an alert.')
@minValue(0)
param backlogThreshold int = 1000

@description('The most operations a second that all replicas of the bridge together ask of the namespace. Standard allows 1,000 to all its users. 0 sets no cap, as for Premium.')
@minValue(0)
param operationsPerSecond int = 600

@description('The id of the Entra app that guards the queue and the page, which `infra/azure/register` prints.')
@minLength(36)
param entraAppId string

// Namespaces and database servers need a name that is unique across Azure.
var uniqueName = '${name}-${uniqueString(resourceGroup().id)}'
var queueScope = 'api://${entraAppId}/.default'
var issuer = {
  SBRIDGE_OIDC_ISSUER: '${environment().authentication.loginEndpoint}${tenant().tenantId}/v2.0'
  SBRIDGE_OIDC_AUDIENCE: 'api://${entraAppId}'
}
var queueUrl = 'https://${queue.outputs.host}'
var queuePort = 8080
var metricsPort = 9090
var webPort = 8080

var namespaceName = existingNamespace.?name ?? uniqueName
var queues = filter(entities, each => each.?queue != null)
var subscriptions = filter(entities, each => each.?queue == null)
var destinationQueues = filter(destinations, each => each.?queue != null)
var destinationTopics = map(filter(destinations, each => each.?queue == null), each => each.topic!)
var scales = maxBridgeReplicas > 1
var onlyEntity = {
  SERVICEBUS_REQUEST_QUEUE: entities[0].?queue ?? ''
  SERVICEBUS_TOPIC: entities[0].?topic ?? ''
  SERVICEBUS_SUBSCRIPTION: entities[0].?subscription ?? ''
  SERVICEBUS_SESSIONS: (entities[0].?sessions ?? false) ? 'true' : 'false'
}
var backlogs = concat(
  map(queues, each => { queueName: each.queue! }),
  map(subscriptions, each => { topicName: each.topic!, subscriptionName: each.subscription! })
)

module platform 'platform.bicep' = {
  name: '${name}-platform'
  params: {
    name: name
    location: location
    registryName: registryName
    keyVaultName: keyVaultName
    vaultNames: union(map(concat(items(jobVaultNames), items(bridgeVaultNames)), each => each.value), [])
  }
}

module bridgeIdentity 'identity.bicep' = {
  name: '${name}-bridge-identity'
  params: { name: '${name}-bridge', location: location }
}

module webIdentity 'identity.bicep' = {
  name: '${name}-web-identity'
  params: { name: '${name}-web', location: location }
}

module queueIdentity 'identity.bicep' = {
  name: '${name}-queue-identity'
  params: { name: '${name}-queue', location: location }
}

module workerIdentity 'identity.bicep' = {
  name: '${name}-worker-identity'
  params: { name: '${name}-worker', location: location }
}

module database 'database.bicep' = {
  name: '${name}-database'
  params: {
    serverName: uniqueName
    location: location
    sku: databaseSku
    users: [queueIdentity.outputs.identity, bridgeIdentity.outputs.identity, webIdentity.outputs.identity]
    networkId: platform.outputs.networkId
    subnetId: platform.outputs.databaseSubnetId
  }
}

module bus 'bus.bicep' = if (existingNamespace == null) {
  name: '${name}-bus'
  params: {
    namespaceName: namespaceName
    location: location
    queues: union(queues, filter(destinationQueues, each => !contains(map(queues, own => own.queue!), each.queue!)))
    subscriptions: union(subscriptions, filter(destinations, each => each.?subscription != null))
    otherTopics: filter(destinationTopics, each => each != responseTopic)
    responseTopic: responseTopic
    responseSubscriptions: responseSubscriptions
    responseDuplicateDetection: responseDuplicateDetection
  }
}

module access 'access.bicep' = {
  name: '${name}-access'
  params: {
    name: name
    location: location
    namespaceName: namespaceName
    users: [bridgeIdentity.outputs.identity, webIdentity.outputs.identity]
    namespaceGroup: existingNamespace.?resourceGroup ?? resourceGroup().name
    queues: queues
    subscriptions: subscriptions
    responseTopic: responseTopic
    destinationQueues: destinationQueues
    destinationTopics: destinationTopics
    allowBurst: allowBurst
    scales: scales
  }
  dependsOn: [bus]
}

module alerts 'alerts.bicep' = {
  name: '${name}-alerts'
  params: {
    name: name
    namespaceId: access.outputs.namespaceId
    entityNames: union(map(entities, each => each.?queue ?? each.topic!), [])
    email: alertEmail
    backlogThreshold: backlogThreshold
  }
}

module queue 'app.bicep' = {
  name: '${name}-queue'
  params: {
    name: '${name}-queue'
    platform: platform.outputs.apps
    image: image
    arguments: ['queue', '--host', '0.0.0.0', '--port', string(queuePort), '--jobs', jobs]
    identity: queueIdentity.outputs.identity
    settings: {
      ...issuer
      QUEUE_DATABASE_URL: databaseUrl(queueIdentity.outputs.identity.name, database.outputs.address)
      QUEUE_DATABASE_ENTRA: 'true'
      OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW: string(requestsPerMinute)
      OPENAPI_RATE_LIMIT_WINDOW_SECONDS: '60'
    }
    secrets: jobSettings
    vaultNames: jobVaultNames
    internalPort: queuePort
    probes: [
      { type: 'Startup', httpGet: { port: queuePort, path: '/healthz' }, periodSeconds: 10, failureThreshold: 10 }
      // Not /v1/ready: a restart does nothing for a database that is down.
      { type: 'Liveness', httpGet: { port: queuePort, path: '/healthz' }, timeoutSeconds: 5 }
      { type: 'Readiness', httpGet: { port: queuePort, path: '/v1/ready' }, periodSeconds: 5, timeoutSeconds: 5 }
    ]
    scale: { minReplicas: queueReplicas, maxReplicas: queueReplicas }
  }
}

module worker 'app.bicep' = {
  name: '${name}-worker'
  params: {
    name: '${name}-worker'
    platform: platform.outputs.apps
    image: image
    arguments: ['work', '--jobs', jobs]
    identity: workerIdentity.outputs.identity
    settings: { QUEUE_URL: queueUrl, QUEUE_ENTRA_SCOPE: queueScope }
    secrets: jobSettings
    vaultNames: jobVaultNames
    scale: { minReplicas: workerReplicas, maxReplicas: workerReplicas }
  }
}

// The page reads the bus and the ledger, and replays dead letters, as the bridge does.
var allBridgeSettings = {
  SERVICEBUS_NAMESPACE_FQDN: access.outputs.host
  ...(empty(routes) ? onlyEntity : {})
  SERVICEBUS_RESPONSE_TOPIC: responseTopic
  SERVICEBUS_DRAIN_CATCH_UP: 'true'
  BRIDGE_TARGET_URL: '${queueUrl}/v1/jobs'
  BRIDGE_TARGET_BULK_URL: '${queueUrl}/v1/jobs/bulk'
  SERVICEBUS_OPERATIONS_PER_SECOND: operationsPerSecond == 0 ? '' : string(max(10, operationsPerSecond / maxBridgeReplicas))
  BRIDGE_TARGET_ENTRA_SCOPE: queueScope
  BRIDGE_DATABASE_ENTRA: 'true'
  BRIDGE_METRICS_PORT: string(metricsPort)
  QUEUE_URL: queueUrl
  QUEUE_ENTRA_SCOPE: queueScope
  ...bridgeSettings
}

module bridge 'app.bicep' = {
  name: '${name}-bridge'
  params: {
    name: '${name}-bridge'
    platform: platform.outputs.apps
    image: image
    arguments: ['run']
    routes: routes
    identity: bridgeIdentity.outputs.identity
    platformIdentityIds: [access.outputs.scalerIdentityId]
    settings: {
      BRIDGE_DATABASE_URL: databaseUrl(bridgeIdentity.outputs.identity.name, database.outputs.address)
      ...allBridgeSettings
    }
    secrets: bridgeSecrets
    vaultNames: bridgeVaultNames
    probes: [
      { type: 'Startup', httpGet: { port: metricsPort, path: '/healthz' }, periodSeconds: 10, failureThreshold: 10 }
      { type: 'Liveness', httpGet: { port: metricsPort, path: '/healthz' }, timeoutSeconds: 5 }
    ]
    scale: {
      // Never zero: events are published, and job endings polled, only by a live replica.
      minReplicas: 1
      maxReplicas: maxBridgeReplicas
      rules: map(range(0, scales ? length(backlogs) : 0), i => {
        name: 'backlog-${i}'
        custom: {
          type: 'azure-servicebus'
          identity: access.outputs.scalerIdentityId
          metadata: { namespace: namespaceName, messageCount: '1000', ...backlogs[i] }
        }
      })
    }
  }
}

module backups 'backups.bicep' = {
  name: '${name}-backups'
  params: { name: name, location: location, subnetId: platform.outputs.appsSubnetId }
}

module web 'app.bicep' = {
  name: '${name}-web'
  params: {
    name: '${name}-web'
    platform: platform.outputs.apps
    image: image
    arguments: ['web', '--host', '0.0.0.0', '--port', string(webPort)]
    routes: routes
    identity: webIdentity.outputs.identity
    settings: {
      ...issuer
      SBRIDGE_OIDC_CLIENT_ID: entraAppId
      BRIDGE_DATABASE_URL: databaseUrl(webIdentity.outputs.identity.name, database.outputs.address)
      ...allBridgeSettings
    }
    secrets: bridgeSecrets
    vaultNames: bridgeVaultNames
    internalPort: webPort
    servesNetwork: true
    storageName: backups.outputs.storageName
    probes: [
      { type: 'Startup', httpGet: { port: webPort, path: '/healthz' }, periodSeconds: 10, failureThreshold: 10 }
      { type: 'Liveness', httpGet: { port: webPort, path: '/healthz' }, timeoutSeconds: 5 }
    ]
    scale: { minReplicas: 1, maxReplicas: 1 }
  }
}

output pageUrl string = 'https://${web.outputs.host}'
output pageAddress string = platform.outputs.appsAddress
output serviceBusHost string = access.outputs.host
output namespaceId string = access.outputs.namespaceId
output requestQueueId string = empty(queues) ? '' : '${access.outputs.namespaceId}/queues/${queues[0].queue!}'
output queueUrl string = queueUrl
