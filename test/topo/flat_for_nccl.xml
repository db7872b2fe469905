<!-- Where the devices of flat.xml are, in NCCL's format. -->
<system version="1">
  <cpu numaid="0" affinity="00000001" arch="x86_64">
    <pci busid="ffff:ff:01.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:13:00.0" class="0x030200">
        <gpu dev="0" sm="90"><nvlink target="0000:17:00.0" count="18"/></gpu>
      </pci>
      <pci busid="0000:14:00.0" class="0x020700"><nic><net name="mlx5_0"/></nic></pci>
    </pci>
    <pci busid="ffff:ff:02.0" class="0x060400">
      <pci busid="0000:17:00.0"/>
      <pci busid="0000:18:00.0"/>
    </pci>
    <nic><net name="eth0"/></nic>
  </cpu>
  <cpu numaid="1">
    <pci busid="FFFF:FF:03.0" class="0x060400">
      <pci busid="0000:53:00.0"/>
      <pci busid="0000:54:00.0"/>
      <pci busid="0000:5A:00.0"/>
    </pci>
  </cpu>
</system>
