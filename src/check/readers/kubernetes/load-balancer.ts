import { byDefault, type Fact, unknown } from '../../fact.js'
import { Tree } from '../../files/tree.js'
import type { TrafficRoute } from '../../workload.js'
import { splitPair } from '../variables.js'
import { type KubernetesResource, ResourceIndex } from './resource.js'

const ALB = 'alb.ingress.kubernetes.io/'
const NLB = 'service.beta.kubernetes.io/aws-load-balancer-'
const DELAY = 'deregistration_delay.timeout_seconds'
const DEFAULT_DELAY = byDefault(300_000, 'AWS default')

type Balancer = Pick<TrafficRoute, 'idleTimeout' | 'deregistrationDelay'>

export function ingressesByService(resources: readonly KubernetesResource[]): ResourceIndex {
  const index = new ResourceIndex()
  for (const ingress of resources.filter(({ kind }) => kind === 'Ingress')) {
    for (const name of new Set(backendsOf(ingress).map(({ service }) => service))) if (name) index.add(name, ingress)
  }
  return index
}

function backendsOf({ body }: KubernetesResource) {
  const spec = body.get('spec')
  const paths = spec
    .get('rules')
    .items()
    .flatMap((rule) => rule.get('http', 'paths').items())
  return [spec.get('defaultBackend'), ...[spec, ...paths].map((each) => each.get('backend'))].map((backend) => {
    const port = backend.get('service', 'port')
    return {
      service: backend.get('service', 'name').or(backend.get('serviceName')).text,
      port: port.get('number').or(port.get('name')).or(backend.get('servicePort')).text,
    }
  })
}

/**
 * Finds the AWS load balancer whose targets are the pods behind this port. A balancer with instance targets connects to
 * nodes, and does not count.
 */
export function balancerOf(service: KubernetesResource, port: Tree, ingresses: ResourceIndex): Balancer | undefined {
  const own = service.body.get('metadata', 'annotations')
  const names = [port.get('port').text, port.get('name').text]
  // A Service's annotation overrides its Ingress's.
  const setting = (ingress: KubernetesResource, key: string) => own.get(ALB + key).or(annotation(ingress, key))
  const reaches = (ingress: KubernetesResource) =>
    setting(ingress, 'target-type').text === 'ip' &&
    backendsOf(ingress).some((each) => each.service === service.name && (!each.port || names.includes(each.port)))
  const [ingress] = ingresses.nearest([service.name], service, reaches)
  if (!ingress) return networkBalancerOf(own)
  const group = annotation(ingress, 'group.name')
  const unset = group.exists
    ? unknown('another Ingress of its group may set it', group.at)
    : byDefault(60_000, 'ALB default')
  return {
    idleTimeout: seconds(annotation(ingress, 'load-balancer-attributes'), 'idle_timeout.timeout_seconds') ?? unset,
    deregistrationDelay: seconds(setting(ingress, 'target-group-attributes'), DELAY) ?? DEFAULT_DELAY,
  }
}

/**
 * An NLB pools no connections, and cuts connections at the end of the deregistration delay only if an attribute says
 * so.
 */
function networkBalancerOf(annotations: Tree): Balancer | undefined {
  const toPods =
    annotations.get(`${NLB}nlb-target-type`).text === 'ip' || annotations.get(`${NLB}type`).text === 'nlb-ip'
  const attributes = annotations.get(`${NLB}target-group-attributes`)
  const cuts = attribute(attributes, 'deregistration_delay.connection_termination.enabled') === 'true'
  return toPods && cuts ? { deregistrationDelay: seconds(attributes, DELAY) ?? DEFAULT_DELAY } : undefined
}

function annotation({ body }: KubernetesResource, key: string): Tree {
  return body.get('metadata', 'annotations', ALB + key)
}

function attribute({ text = '' }: Tree, name: string): string | undefined {
  return text
    .split(',')
    .map(splitPair)
    .find(([key]) => key?.trim() === name)?.[1]
    .trim()
}

function seconds(attributes: Tree, name: string): Fact<number> | undefined {
  const text = attribute(attributes, name)
  return text === undefined ? undefined : new Tree(attributes.position, { text }).number(1000)
}
