import type { LameduckError } from '../../common/errors.js'
import { unsupportedLibrary } from '../../common/libraries.js'
import { wrapMethod } from '../../common/wrap-method.js'

const SUPPORTED_VERSIONS = {
  '@nestjs/core': '10 to 12',
  '@nestjs/microservices': '10 to 12',
  '@nestjs/websockets': '10 to 12',
  '@nestjs/bullmq': '10 to 12',
  '@nestjs/schedule': '4 to 12',
}

type NestPackage = keyof typeof SUPPORTED_VERSIONS

export function unsupported(library: NestPackage, problem: string): LameduckError {
  return unsupportedLibrary('nestApp', library, SUPPORTED_VERSIONS[library], problem)
}

export function hasMethod(target: unknown, name: string): boolean {
  return typeof (target as Record<string, unknown> | undefined)?.[name] === 'function'
}

export function requireMethods(library: NestPackage, target: object, ...names: string[]): void {
  const missing = names.find((name) => !hasMethod(target, name))
  if (missing) throw unsupported(library, `${classNameOf(target)} has no ${missing}()`)
}

/** Wraps a private method of a library, and throws `LAMEDUCK_UNSUPPORTED_LIBRARY` if the method is missing. */
export function patch<Self>(
  library: NestPackage,
  target: object,
  name: string,
  wrapper: Parameters<typeof wrapMethod<Self>>[2],
): void {
  requireMethods(library, target, name)
  wrapMethod(target, name, wrapper)
}

/** Reads no property of the instance itself, because a provider may be a proxy that throws at any read. */
export function classNameOf(instance: object): string {
  return Object.getPrototypeOf(instance)?.constructor?.name ?? 'Object'
}

/** Compares classes by name, because lameduck imports no Nest package. */
export function isInstanceOf(instance: object, className: string): boolean {
  const prototype = Object.getPrototypeOf(instance)
  return prototype !== null && (classNameOf(instance) === className || isInstanceOf(prototype, className))
}

/** Reads what a decorator has stored. `Reflect.getMetadata` exists because Nest has loaded reflect-metadata. */
export function metadataOf(key: string, target: object): unknown {
  return (Reflect as unknown as { getMetadata(key: string, target: object): unknown }).getMetadata(key, target)
}
