import { posix } from 'node:path'
import { PLATFORMS } from '../../../lifecycle/platforms.js'
import { byDefault } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import type { Workload } from '../../workload.js'
import type { Pod } from './pod.js'
import { groupOf, type KubernetesResource } from './resource.js'

const KNATIVE_TIMEOUT_MS = 300_000
const CLOUD_RUN_KEY = /^(run|cloud)\.googleapis\.com\//
const MAY_DEPLOY = /\.(sh|ya?ml|md)$|(^|\/)(Makefile|justfile|package\.json)$/
const DEPLOYS_TO_CLOUD_RUN = /\brun\W+services\W+replace\b|^[ \t]+cloudrun:|google-github-actions\/deploy-cloudrun/m

/**
 * Caches the files that deploy to Cloud Run. The search runs once, and only in a repository that has a Knative
 * manifest.
 */
const deployScripts = new WeakMap<Repository, string[]>()

export function isKnativeService(resource: KubernetesResource): boolean {
  return resource.kind === 'Service' && groupOf(resource) === 'serving.knative.dev'
}

/**
 * Knative makes the request timeout the pod's grace period. Cloud Run takes the same manifest, but has a fixed grace
 * period.
 */
export function knativeFacts(pod: Pod, repository: Repository): Pick<Workload, 'kind' | 'host' | 'grace'> | undefined {
  const { owner, spec } = pod
  if (!isKnativeService(owner)) return undefined
  if (showsCloudRun(pod) || isDeployedToCloudRun(owner.at.file, repository)) {
    const grace = byDefault(PLATFORMS['cloud-run'].gracePeriod, 'fixed by Cloud Run')
    return { kind: 'Cloud Run service', host: 'cloud-run', grace }
  }
  const grace = spec.get('timeoutSeconds').number(1000) ?? byDefault(KNATIVE_TIMEOUT_MS, 'Knative default')
  return { kind: 'Knative service', host: 'knative', grace }
}

/**
 * On Cloud Run the namespace is a project's number, and the service account is an email address, which Kubernetes would
 * refuse.
 */
function showsCloudRun({ owner, metadata, spec }: Pod): boolean {
  const entries = [owner.body.get('metadata'), metadata].flatMap((each) => [
    ...each.get('annotations').entries(),
    ...each.get('labels').entries(),
  ])
  return (
    entries.some(([key]) => CLOUD_RUN_KEY.test(key)) ||
    /^\d{6,}$/.test(owner.namespace ?? '') ||
    (spec.get('serviceAccountName').text ?? '').includes('@') ||
    /(^|[/._-])cloud[-_]?run[/._-]/i.test(owner.at.file)
  )
}

/** Whether a script, a pipeline or a README both deploys to Cloud Run and names this manifest. */
function isDeployedToCloudRun(file: string, repository: Repository): boolean {
  const texts =
    deployScripts.get(repository) ??
    repository.paths
      .filter((path) => MAY_DEPLOY.test(path))
      .flatMap((path) => repository.read(path, DEPLOYS_TO_CLOUD_RUN) ?? [])
  deployScripts.set(repository, texts)
  return texts.some((text) => text.split(/[^\w.-]+/).includes(posix.basename(file)))
}
