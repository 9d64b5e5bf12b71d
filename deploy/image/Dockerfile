# build.sh fills root/ with the static executable and its writable directories.
FROM scratch
COPY root/ /
USER 65532:65532
WORKDIR /data
ENV PATH=/bin
EXPOSE 7700
ENTRYPOINT ["spotsne"]
