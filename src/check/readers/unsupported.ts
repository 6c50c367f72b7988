import { posix } from 'node:path'
import type { Repository } from '../files/repository.js'
import type { Tree } from '../files/tree.js'
import { templatePathOf } from './kubernetes/pod.js'
import { groupOf, type KubernetesResource, resourcesIn } from './kubernetes/resource.js'

interface Tool {
  readonly what: string
  /** The command that prints what the tool deploys, if there is such a command. */
  readonly render?: string
}

/** A file counts only if both its path and its text match, since many of these names are common. */
const FILES: readonly (Tool & { readonly path: RegExp; readonly text: RegExp })[] = [
  { what: 'a CDK app', path: /(^|\/)cdk\.json$/, text: /"app"\s*:/, render: 'cdk synth <stack>' },
  { what: 'a cdk8s app', path: /(^|\/)cdk8s\.ya?ml$/, text: /^app:/m, render: 'cdk8s synth --stdout' },
  { what: 'a CDK for Terraform app', path: /(^|\/)cdktf\.json$/, text: /"app"\s*:/ },
  { what: 'a Pulumi program', path: /(^|\/)Pulumi\.ya?ml$/, text: /^runtime:/m },
  { what: 'an SST app', path: /(^|\/)sst\.config\.ts$/, text: /\$config\(|SSTConfig/ },
  {
    what: 'a Copilot service',
    path: /(^|\/)manifest\.ya?ml$/,
    text: /^type:\s*["']?(Load Balanced Web|Request-Driven Web|Backend|Worker) Service/m,
    render: 'copilot svc package',
  },
  {
    what: 'a Serverless Framework service',
    path: /(^|\/)serverless\.(ya?ml|ts|js|json)$/,
    text: /\bprovider["']?\s*:/,
  },
  {
    what: 'a Helmfile',
    path: /(^|\/)helmfile(\.d\/[^/]+)?\.ya?ml(\.gotmpl)?$/,
    text: /^(releases|helmfiles):/m,
    render: 'helmfile template',
  },
  {
    what: 'Jsonnet for Kubernetes',
    path: /\.(jsonnet|libsonnet)$/,
    text: /["']apps\/v1["']|\b(deployment|statefulSet|daemonSet)\.new\(/,
    render: 'jsonnet -y <main file>',
  },
  { what: 'CUE for Kubernetes', path: /\.cue$/, text: /"apps\/v1"/, render: 'cue export --out yaml' },
  {
    what: 'Terraform for a platform other than ECS',
    path: /\.tf$/,
    text: /^resource\s+"(helm_release|kubernetes_(deployment|stateful_set|daemon_?set)(_v1)?|google_cloud_run(_v2)?_service|azurerm_container_app|aws_apprunner_service)"/m,
  },
  {
    what: 'a remote Terraform module for ECS',
    path: /\.tf$|(^|\/)terragrunt\.hcl$/,
    // terraform-aws-modules/ecs is read, and a module for a cluster or another part of a service runs no container.
    text: /^[ \t]*source[ \t]*=[ \t]*"(?![.$]|[^"\n]*(terraform-aws-modules|cluster|container-definition|codepipeline|cloudwatch|autoscaling))([^"\n]*[/_-])?(ecs|fargate)[/_.?"-]/m,
    render: 'terraform show -json',
  },
  {
    what: 'a Terraform module that runs an image outside ECS',
    path: /\.tf$/,
    // The block's source names the platform, and one of its later lines gives it an image.
    text: /^[ \t]+source\s*=\s*"[^"\n]*\b(aks|gke|k8s|kubernetes|helm|cloud-run)\b.*\n(?:(?:[^}\n].*)?\n){0,200}?[ \t]+(\w+_)?image\s*=/m,
  },
  {
    what: 'a kustomization with a chart or a remote base',
    path: /(^|\/)kustomization\.ya?ml$/,
    text: /^helmCharts:|^[ \t]*- +["']?((https?|ssh):\/\/|git@|github\.com\/)/m,
    render: 'kustomize build --enable-helm <its folder>',
  },
  { what: 'an Azure container app', path: /\.bicep$/, text: /'Microsoft\.App\/containerApps@/ },
  { what: 'a Nomad job', path: /\.(nomad|hcl)$/, text: /^job\s+"/m },
  { what: 'a Kamal deployment', path: /(^|\/)config\/deploy\.yml$/, text: /^servers:/m },
  { what: 'a Fly.io app', path: /(^|\/)fly(\.[\w-]+)?\.toml$/, text: /^app\s*=/m },
  { what: 'a Render blueprint', path: /(^|\/)render\.yaml$/, text: /\btype:\s*(web|worker|pserv)\b/ },
  { what: 'an App Engine service', path: /(^|\/)app\.yaml$/, text: /^runtime:/m },
  { what: 'a Procfile', path: /(^|\/)Procfile$/, text: /^(web|worker):/m },
  { what: 'an Elastic Beanstalk app', path: /(^|\/)Dockerrun\.aws\.json$/, text: /"AWSEBDockerrunVersion"\s*:\s*"?1/ },
]

const RENDER_RELEASE = 'helm template <chart> --values <its values>'
/** The pods of these Kubernetes objects are described elsewhere or in another form. The keys are group and kind. */
const OBJECTS = new Map<string, Tool>([
  ['helm.toolkit.fluxcd.io/HelmRelease', { what: 'a Flux release', render: RENDER_RELEASE }],
  ['helm.fluxcd.io/HelmRelease', { what: 'a Flux release', render: RENDER_RELEASE }],
  ['helm.cattle.io/HelmChart', { what: 'a Helm controller release', render: RENDER_RELEASE }],
  ['run.googleapis.com/WorkerPool', { what: 'a Cloud Run worker pool' }],
  ['run.googleapis.com/Job', { what: 'a Cloud Run job' }],
])
const ARGO_RELEASE: Tool = { what: 'an Argo CD application of a remote chart', render: RENDER_RELEASE }
const CUSTOM_RESOURCE: Tool = { what: 'a custom resource that runs pods' }
const MAX_TEMPLATE_DEPTH = 4
const YTT: Tool = { what: 'a ytt template', render: 'ytt -f <its folder>' }
const YTT_CODE = /(^|\s)#@( +\S|(overlay|data|yaml)\/)/
/** These folders hold third-party code that a package manager has copied in. */
const VENDORED = /(^|\/)(vendor|cue\.mod)\//

/** Notes in `skipped` each deployment that is written for a tool or platform that no reader understands. */
export function skipUnsupported(documents: readonly Tree[], repository: Repository): void {
  const seen = new Set<string>()
  for (const file of repository.targets) {
    for (const tool of FILES.filter(({ path }) => path.test(file) && !VENDORED.test(file))) {
      // The files of one folder are one deployment.
      const identity = `${tool.what} ${posix.dirname(file)}`
      if (seen.has(identity) || !repository.read(file, tool.text)) continue
      seen.add(identity)
      repository.skip({ kind: 'unsupported', file, line: 1, reason: reasonFor(tool) })
    }
  }
  for (const resource of documents.flatMap((document) => resourcesIn(document))) {
    const tool = toolOf(resource)
    if (tool) repository.skip({ kind: 'unsupported', ...resource.at, reason: reasonFor(tool) })
  }
}

/**
 * Lists a ytt template in `skipped`. ytt's code is in comments, so the file would parse, but without the values that
 * ytt fills in.
 */
export function skipYtt(file: string, text: string, repository: Repository): boolean {
  const isYtt = YTT_CODE.test(text)
  if (isYtt) repository.skip({ kind: 'template', file, line: 1, reason: reasonFor(YTT) })
  return isYtt
}

function toolOf(resource: KubernetesResource): Tool | undefined {
  const type = `${groupOf(resource)}/${resource.kind}`
  const spec = resource.body.get('spec')
  if (type === 'argoproj.io/Application' || type === 'argoproj.io/ApplicationSet') {
    const application = spec.get('template', 'spec').or(spec)
    const sources = [application.get('source'), ...application.get('sources').items()]
    return sources.some((source) => source.get('chart').exists) ? ARGO_RELEASE : undefined
  }
  const runsPods = !templatePathOf(resource) && holdsPodTemplate(spec, MAX_TEMPLATE_DEPTH)
  return OBJECTS.get(type) ?? (runsPods ? CUSTOM_RESOURCE : undefined)
}

/** Lists are not searched, because a policy's rules hold patterns that look like templates. */
function holdsPodTemplate(tree: Tree, depth: number): boolean {
  const containers = tree.get('spec', 'containers').items()
  if (containers.some((each) => each.get('image').exists)) return true
  return depth > 0 && tree.entries().some(([, child]) => holdsPodTemplate(child, depth - 1))
}

function reasonFor({ what, render }: Tool): string {
  const instead = render ? `Check it with: ${render} | lameduck check -` : 'Rehearse its stop with lameduck drill'
  return `it is ${what}, which lameduck does not read. ${instead}`
}
