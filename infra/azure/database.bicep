metadata description = 'PostgreSQL for the ledger and the jobs, reachable from the private network only.'

import { partIdentity } from 'identity.bicep'

@export()
type serverSku = { name: string, tier: 'Burstable' | 'GeneralPurpose' | 'MemoryOptimized' }

// Every user acts as one role, so that none owns a table that the others cannot change.
@export()
func databaseUrl(user string, address string) string =>
  'postgresql://${user}@${address}?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt&options=-crole%3Dazure_pg_admin'

param serverName string
param location string
param sku serverSku
param networkId string
param subnetId string
param users partIdentity[]

resource zone 'Microsoft.Network/privateDnsZones@2020-06-01' = {
  name: '${serverName}.private.postgres.database.azure.com'
  location: 'global'

  resource link 'virtualNetworkLinks' = {
    name: 'apps'
    location: 'global'
    properties: { virtualNetwork: { id: networkId }, registrationEnabled: false }
  }
}

resource server 'Microsoft.DBforPostgreSQL/flexibleServers@2022-12-01' = {
  name: serverName
  location: location
  sku: sku
  properties: {
    version: '16'
    authConfig: { activeDirectoryAuth: 'Enabled', passwordAuth: 'Disabled', tenantId: tenant().tenantId }
    storage: { storageSizeGB: 128 }
    backup: { backupRetentionDays: 7 }
    network: { delegatedSubnetResourceId: subnetId, privateDnsZoneArmResourceId: zone.id }
  }
  dependsOn: [zone::link]

  resource database 'databases' = {
    name: 'sbridge'
    properties: { charset: 'UTF8', collation: 'en_US.utf8' }
  }
}

// A template can add only administrators, and the server takes one change at a time.
@batchSize(1)
resource administrators 'Microsoft.DBforPostgreSQL/flexibleServers/administrators@2022-12-01' = [for user in users: {
  parent: server
  name: user.principalId
  properties: { principalName: user.name, principalType: 'ServicePrincipal', tenantId: tenant().tenantId }
  dependsOn: [server::database]
}]

output address string = '${server.properties.fullyQualifiedDomainName}/${server::database.name}'
