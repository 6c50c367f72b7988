import { type Repository, STDIN } from './files/repository.js'
import type { Tree } from './files/tree.js'
import { linkApps } from './link/apps.js'
import { linkImages } from './link/images.js'
import { composeWorkloads } from './readers/compose/index.js'
import { ecsWorkloads } from './readers/ecs/index.js'
import { type HelmOptions, readCharts } from './readers/helm/index.js'
import { tracePiped } from './readers/helm/piped.js'
import { kubernetesWorkloads } from './readers/kubernetes/index.js'
import { systemdWorkloads } from './readers/systemd.js'
import { skipUnsupported, skipYtt } from './readers/unsupported.js'
import type { Workload } from './workload.js'

const TEMPLATE_SUFFIX = 'j2|jinja2?|erb|envsubst|tpl|tmpl|gotmpl|tftpl|mustache|hbs'
const STRUCTURED = new RegExp(`\\.(ya?ml|json|template)(\\.(${TEMPLATE_SUFFIX}|in|dist|example|sample))?$`, 'i')
/**
 * A file such as `api.tmpl` may be a template of anything, so it counts only if a line in it starts a Kubernetes
 * object.
 */
const BARE_TEMPLATE = new RegExp(`(^|/)[^/.]+\\.(${TEMPLATE_SUFFIX})$`, 'i')
const STARTS_OBJECT = /^apiVersion:/m
const NEVER_A_MANIFEST = /(^|\/)(package(-lock)?\.json|pnpm-lock\.yaml|npm-shrinkwrap\.json)$/
/** This quick test keeps unrelated files from being parsed or reported. A file's structure decides what the file is. */
const MAY_BE_MANIFEST =
  /\bapiVersion["']?\s*:|^[ \t{]*["']?services["']?\s*:|containerDefinitions|"root_module"|AWS::E(CS|lasticLoad)/im

/** Gathers the facts: finds the workloads, and links each to its image and its app. */
export async function readWorkloads(repository: Repository, helm: HelmOptions = {}): Promise<Workload[]> {
  const { releases, otherTargets } = await readCharts(repository, helm)
  const manifests = otherTargets.flatMap((path) => manifestsIn(repository, path))
  const { piped, documents } = tracePiped(manifests, repository, helm)
  const workloads = [
    ...kubernetesWorkloads(documents, repository, [piped, ...releases]),
    ...composeWorkloads(documents, repository),
    ...ecsWorkloads(documents, repository),
    ...systemdWorkloads(repository),
  ]
  skipUnsupported([...documents, ...[piped, ...releases].flatMap((release) => release.documents)], repository)
  const unusedImages = linkImages(workloads, repository)
  linkApps(workloads, [...documents, ...piped.documents], repository)
  return [...workloads, ...unusedImages]
}

function manifestsIn(repository: Repository, path: string): Tree[] {
  if (path === STDIN) return repository.documents(path)
  const mark = STRUCTURED.test(path) ? MAY_BE_MANIFEST : BARE_TEMPLATE.test(path) && STARTS_OBJECT
  if (!mark || NEVER_A_MANIFEST.test(path)) return []
  const text = repository.read(path, mark)
  return text && !skipYtt(path, text, repository) ? repository.documents(path, text) : []
}
