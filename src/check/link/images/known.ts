const setOf = (names: string) => new Set(names.split(/\s+/))

const OFFICIAL =
  setOf(`adminer alpine amazoncorretto amazonlinux bash busybox caddy cassandra centos clickhouse consul couchbase
  couchdb debian docker drupal eclipse-mosquitto eclipse-temurin elasticsearch fedora fluentd ghost golang gradle haproxy
  httpd influxdb jenkins kibana kong logstash mariadb maven memcached mongo mongo-express mysql nats neo4j nextcloud nginx
  node openjdk php phpmyadmin postgres python rabbitmq redis registry rockylinux ruby rust scratch solr sonarqube telegraf
  tomcat traefik ubuntu varnish vault wordpress zookeeper`)
const PUBLISHERS =
  setOf(`amazon apache aws-observability axllent bitnami bitnamilegacy certbot clickhouse cloud-sql-connectors
  cloudflare cloudsql-docker confluentinc curlimages datadog distroless docker.elastic.co dpage envoyproxy fluent grafana
  hashicorp istio jaegertracing k8s.gcr.io keycloak localstack mailhog mcr.microsoft.com minio nginx nginxinc oauth2-proxy
  oliver006 opensearchproject openzipkin otel pgvector portainer postgis prom prometheus redis registry.k8s.io timescale
  valkey wurstmeister xray`)

/** The names of the images of databases, caches and brokers, whoever publishes them. */
const DATA_STORES = setOf(`cassandra elasticsearch kafka mariadb memcached mongo mongodb mysql pgvector postgis postgres
  postgresql rabbitmq redis timescaledb valkey`)

interface ImageName {
  /** The last part of the image's path, without the tag. */
  readonly name: string
  readonly isOfficial: boolean
  readonly isPublic: boolean
}

export function imageName(image: string): ImageName {
  const path = image
    .toLowerCase()
    .replace(/\$\{[^${}]*\}/g, '$')
    .split('/')
  const name = path.pop()?.split(/[:@]/)[0] ?? ''
  const isOfficial = OFFICIAL.has(name) && ['library', 'docker.io', undefined].includes(path.at(-1))
  return { name, isOfficial, isPublic: isOfficial || path.some((part) => PUBLISHERS.has(part)) }
}

/**
 * The kind of shell decides what `sh -c` does with a lone command. `dash` stays as the command's parent. BusyBox's
 * `ash` execs the command, and so does `bash` unless there is a redirection.
 */
export type Shell = 'dash' | 'bash' | 'ash' | undefined

/** Tells which shell `/bin/sh` is, if the image's name shows that. */
export function shellOf(image: string): Shell {
  if (/alpine|busybox|wolfi|chainguard/.test(image)) return 'ash'
  if (/\bubi\d*\b|centos|fedora|rockylinux|amazonlinux|corretto|oracle/.test(image)) return 'bash'
  if (/debian|ubuntu|buster|bullseye|bookworm|trixie|focal|jammy|noble/.test(image)) return 'dash'
  if (/\/dotnet\/(core\/)?(aspnet|runtime|sdk):[\d.]+$/.test(image)) return 'dash'
  const { name, isOfficial } = imageName(image)
  if (!isOfficial || image.includes('$') || /^[^:]*@/.test(image)) return undefined
  return /^(node|python|ruby|golang|php|eclipse-temurin)$/.test(name) || image.includes('slim') ? 'dash' : undefined
}

/** Whether a base image comes with no shell and no `sleep`. */
export function lacksShell(base: string): boolean {
  return (
    base === 'scratch' || (/^gcr\.io\/distroless\/(static|base|cc|nodejs|java)/.test(base) && !/debug|\$/.test(base))
  )
}

export function serverOfImage(image: string): 'nginx' | 'php-fpm' | undefined {
  const { name, isOfficial } = imageName(image)
  if ((isOfficial && name === 'nginx') || name === 'nginx-unprivileged') return 'nginx'
  return isOfficial && name === 'php' && /:.*fpm/.test(image) ? 'php-fpm' : undefined
}

/** Returns a base image's ENTRYPOINT, as far as it affects signals, or undefined if the image could have any. */
export function entrypointOf(base: string): string[] | undefined {
  if (base.includes('distroless/nodejs')) return ['node']
  if (base.includes('distroless/java')) return ['java']
  const isPlain =
    imageName(base).isOfficial ||
    serverOfImage(base) ||
    /^mcr\.microsoft\.com\/dotnet\/(core\/)?(aspnet|runtime|sdk)\b(?!.*chiseled)/.test(base)
  return isPlain ? [] : undefined
}

export function isDataStore(image: string): boolean {
  return DATA_STORES.has(imageName(image).name)
}
