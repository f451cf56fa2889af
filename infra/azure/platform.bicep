metadata description = 'What the apps share: a private network, an environment, its logs and traces, and the right to fetch images and secrets.'

import { appPlatform } from 'app.bicep'

param name string
param location string
param registryName string
param keyVaultName string
param vaultNames string[]

var acrPull = '7f951dda-4ed3-4680-a7ca-43fe172d538d'
var keyVaultReader = '4633458b-17de-408a-b874-0445c86b69e6' // Key Vault Secrets User

resource network 'Microsoft.Network/virtualNetworks@2023-11-01' = {
  name: name
  location: location
  properties: {
    addressSpace: { addressPrefixes: ['10.60.0.0/22'] }
    subnets: [
      {
        name: 'apps'
        properties: {
          addressPrefix: '10.60.0.0/23'
          delegations: [{ name: 'apps', properties: { serviceName: 'Microsoft.App/environments' } }]
          serviceEndpoints: [{ service: 'Microsoft.Storage' }] // for the backups
        }
      }
      {
        name: 'database'
        properties: {
          addressPrefix: '10.60.2.0/27'
          delegations: [{ name: 'database', properties: { serviceName: 'Microsoft.DBforPostgreSQL/flexibleServers' } }]
          // The server adds this to archive its write-ahead log, and a redeployment must not remove it.
          serviceEndpoints: [{ service: 'Microsoft.Storage' }]
        }
      }
    ]
  }
}

resource logs 'Microsoft.OperationalInsights/workspaces@2023-09-01' = {
  name: '${name}-logs'
  location: location
  properties: { sku: { name: 'PerGB2018' }, retentionInDays: 30 }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: name
  location: location
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: logs.id }
}

#disable-next-line BCP081 // an older Bicep has no types for this version
resource environment 'Microsoft.App/managedEnvironments@2026-01-01' = {
  name: name
  location: location
  properties: {
    vnetConfiguration: { internal: true, infrastructureSubnetId: '${network.id}/subnets/apps' }
    workloadProfiles: [{ name: 'Consumption', workloadProfileType: 'Consumption' }]
    // The environment's agent forwards the traces, and sets each container's OTEL_* variables.
    appInsightsConfiguration: { connectionString: insights.properties.ConnectionString }
    openTelemetryConfiguration: { tracesConfiguration: { destinations: ['appInsights'] } }
    appLogsConfiguration: {
      destination: 'log-analytics'
      logAnalyticsConfiguration: {
        customerId: logs.properties.customerId
        sharedKey: logs.listKeys().primarySharedKey
      }
    }
  }
}

resource registry 'Microsoft.ContainerRegistry/registries@2023-07-01' existing = {
  name: registryName
}

resource puller 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-puller'
  location: location
}

resource pull 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(registry.id, puller.id, acrPull)
  scope: registry
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', acrPull)
    principalId: puller.properties.principalId
    principalType: 'ServicePrincipal'
  }
}

resource secrets 'Microsoft.KeyVault/vaults/secrets@2023-07-01' existing = [for each in vaultNames: {
  name: '${keyVaultName}/${each}'
}]

resource read 'Microsoft.Authorization/roleAssignments@2022-04-01' = [for (each, i) in vaultNames: {
  name: guid(keyVaultName, each, puller.id, keyVaultReader)
  scope: secrets[i]
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', keyVaultReader)
    principalId: puller.properties.principalId
    principalType: 'ServicePrincipal'
  }
}]

output networkId string = network.id
output appsSubnetId string = '${network.id}/subnets/apps'
output appsAddress string = environment.properties.staticIp
output databaseSubnetId string = '${network.id}/subnets/database'
output apps appPlatform = {
  location: location
  environmentId: environment.id
  registry: registry.properties.loginServer
  vaultUrl: 'https://${keyVaultName}${az.environment().suffixes.keyvaultDns}'
  pullerId: puller.id
}
